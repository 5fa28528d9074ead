"""The one catalogue of errors. Each has a gRPC status, and the SDK raises the class that the registry raised."""

from collections.abc import Iterable
from difflib import get_close_matches


class ZpdrlError(Exception):
    """A failure whose message names the cause and the remedy."""

    status = "INTERNAL"

    def __str__(self) -> str:
        return printable(super().__str__())


class InvalidArgumentError(ZpdrlError, ValueError):
    """The input is wrong whatever the registry holds."""

    status = "INVALID_ARGUMENT"


class NotFoundError(ZpdrlError, LookupError):
    """No recording, snapshot, lesson or file goes by that name."""

    status = "NOT_FOUND"


class AlreadyExistsError(ZpdrlError):
    """The name is taken."""

    status = "ALREADY_EXISTS"


class FailedPreconditionError(ZpdrlError):
    """The input does not fit the present state, as with an unfinished teacher or mismatched spaces."""

    status = "FAILED_PRECONDITION"


class AbortedError(ZpdrlError):
    """The writer is out of step: a resumed run has fenced it, or its offset is wrong."""

    status = "ABORTED"


class ResourceExhaustedError(ZpdrlError):
    """Memory, disk or a message limit is used up."""

    status = "RESOURCE_EXHAUSTED"


class DataLossError(ZpdrlError):
    """Stored data fails its checksum."""

    status = "DATA_LOSS"


class UnauthenticatedError(ZpdrlError):
    """The token is missing or wrong."""

    status = "UNAUTHENTICATED"


class UnavailableError(ZpdrlError, ConnectionError):
    """No registry answers."""

    status = "UNAVAILABLE"


BY_STATUS = {error.status: error for error in ZpdrlError.__subclasses__()}


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt word, or nothing."""
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def printable(message: str) -> str:
    """With control characters spelt out, since a message quotes users' text and a terminal would obey them."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in message)
