"""What a reader of any format offers. It reports what the data says, and draws no conclusions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from zpdrl.adapters.data.values import Converter
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1.experience_pb2 import Environment


class Origin(NamedTuple):
    """As much as is known of the environment that made the data."""

    environment: Environment
    # Its Gymnasium spaces, under "obs" and "action", if they are known and not just the arrays' shapes.
    spaces: dict[str, Any]


@dataclass(frozen=True)
class Contents:
    """Which signs of an episode's end the data has, and which rewards."""

    # What fills the rows' `terminated`: a flag for terminal states alone, one for every ending, one whose name is
    # used for both, or none.
    flag: Literal["terminated", "dones", "terminals", None]
    has_timeouts: bool
    has_next_obs: bool
    # Whether the rows' `first` marks the start of each episode.
    has_boundaries: bool
    # Whether every episode was played to its end, flagged or not.
    is_complete: bool = False
    # Whether the format leaves no room for another convention, so that its rows need no survey.
    is_standard: bool = False
    # What fills the rows' `reward`: each step's, each episode's return in its last row, or nothing.
    pay: Literal["rewards", "returns", None] = "rewards"
    # The arrays that are not read, any of which may be the rewards under another name.
    unread: tuple[str, ...] = field(default=(), compare=False)


class Source(Protocol):
    """An open dataset."""

    format: str
    origin: Origin
    contents: Contents
    # The most steps that it can hold. Known once `read` has been called.
    steps: int

    def read(self, converter: Converter, flags_only: bool = False) -> Iterator[Array]:
        """Its rows in order, as often as asked. With `flags_only` they need hold no observations or actions."""
