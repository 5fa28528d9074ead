"""What the benchmarks share: child processes, taking turns, and tables."""

import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import grpc

Child = subprocess.Popen[str]


@contextmanager
def process(*command: object) -> Iterator[Child]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        list(map(str, command)), stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def ask(child: Child, *words: object) -> list[str]:
    """Sends a line, if there are words, and returns the words of the child's next line."""
    assert child.stdin and child.stdout
    if words:
        print(*words, file=child.stdin, flush=True)
    if not (answer := child.stdout.readline().split()):
        sys.exit(f"{child.args} stopped. Run it by itself to see why.")
    return answer


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def serving(folder: Path) -> Iterator[tuple[str, Child]]:
    """A registry in another process, and its address on loopback."""
    with process(sys.executable, "-m", "zpdrl.cli", "serve", "--registry", folder, "--listen", "127.0.0.1:0") as server:
        yield ask(server)[-1], server


def channel(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)])


def heap_mb(pid: int) -> int:
    """Without the store's mapped pages, which the kernel can take back. Linux only."""
    return int(re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


def in_turns(contenders: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, list[float]]:
    """So that a drift in the machine's speed reaches all alike."""
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(repeats)]
    return {name: [figures[name] for figures in rounds] for name in contenders}


def spread(values: Sequence[float], unit: float = 1, digits: int = 0) -> str:
    middle, low, high = (
        f"{value / unit:,.{digits}f}" for value in (statistics.median(values), min(values), max(values))
    )
    return f"{middle} ({low} to {high})"


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median over the rounds."""
    return f"{statistics.median(a / b for a, b in zip(ours, theirs, strict=True)):.2f}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title: str, *headers: str) -> None:
    print(f"\n{title}\n")
    row(*headers)
    print("|---" * len(headers) + "|")
