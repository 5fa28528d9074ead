"""The rules of teaching: selection, fading, blend and sync. Pure functions, with no I/O."""

from zpdrl.teaching.selection import Choice, Strategy, select

# Add 1 whenever the same settings come to teach differently, be it by these rules or by the learner's use of them.
# Studies then run their cells again, rather than mix results of both.
RULES_VERSION = 1

__all__ = ["RULES_VERSION", "Choice", "Strategy", "select"]
