"""The rules of teaching: selection, blend and sync. Pure functions, with no I/O."""

from zpdrl.teaching.selection import Choice, Strategy, select

__all__ = ["Choice", "Strategy", "select"]
