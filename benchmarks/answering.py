"""How a peer in an environment of its own takes calls."""

import sys


def answer(peer: object) -> None:
    """Each input line is a method's name and its arguments. Its result is printed."""
    for line in sys.stdin:
        method, *words = line.split()
        print(getattr(peer, method)(*(int(word) if word.isdecimal() else word for word in words)), flush=True)
