"""How an attempt at a run, which is its start or one resume, ends when a newer one begins. See `runs.ownership`."""

from zpdrl.errors import AbortedError


class ReplacedError(AbortedError):
    """Another process has resumed the run."""
