"""What recordings and lessons share: ids, names, epochs and harmless retries."""

import hashlib
import re
import uuid
from collections.abc import Iterable, Mapping, MutableSequence, Sequence

from google.protobuf.message import Message

from zpdrl.errors import AbortedError, AlreadyExistsError, FailedPreconditionError, InvalidArgumentError

MAX_NAME_LENGTH = 128
_MAX_NAME_BYTES = 480  # An LMDB key holds 511.
_MAX_NOTES_BYTES = 64 << 10
_MAX_DESCRIPTION_LENGTH = 4096
_MAX_TAGS = 64
_MAX_TAG_LENGTH = 64


def is_id(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{32}", text) is not None


def new_id(requested: str) -> str:
    if requested and not is_id(requested):
        raise InvalidArgumentError("An id is 32 hexadecimal digits in lower case. Leave it empty to have one made.")
    return requested or uuid.uuid4().hex


def id_taken(an_id: str) -> AlreadyExistsError:
    return AlreadyExistsError(f"The id {an_id} is taken. Send a new random one, or none.")


def is_name(name: str) -> bool:
    fits = 0 < len(name) <= MAX_NAME_LENGTH and len(name.encode()) <= _MAX_NAME_BYTES
    return fits and name.isprintable() and name == name.strip() and not is_id(name)


def check_name(name: str) -> None:
    if not is_name(name):
        raise InvalidArgumentError(
            f"{name[: MAX_NAME_LENGTH + 9]!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} printable characters, "
            "with no space at either end, that do not look like an id."
        )


def check_notes(*notes: Mapping[str, str]) -> None:
    if sum(len(key) + len(value) for mapping in notes for key, value in mapping.items()) > _MAX_NOTES_BYTES:
        raise InvalidArgumentError("The id, settings and preprocessing come to more than 64 KiB of text. Shorten them.")


def checked_description(text: str) -> str:
    if len(text) > _MAX_DESCRIPTION_LENGTH:
        raise InvalidArgumentError(
            f"The description has {len(text):,} characters. Shorten it to {_MAX_DESCRIPTION_LENGTH:,}."
        )
    return text


def checked_tags(given: Iterable[str]) -> list[str]:
    tags = sorted(set(given))
    if len(tags) > _MAX_TAGS:
        raise InvalidArgumentError(f"That makes {len(tags):,} tags. Use at most {_MAX_TAGS}.")
    for tag in tags:
        if not 0 < len(tag) <= _MAX_TAG_LENGTH or not tag.isprintable() or " " in tag or "," in tag:
            raise InvalidArgumentError(
                f"{tag[: _MAX_TAG_LENGTH + 9]!r} cannot be a tag. Give each tag by itself, as 1 to {_MAX_TAG_LENGTH} "
                "printable characters with no space or comma."
            )
    return tags


def check_epoch(label: str, cuts: Sequence[int], epoch: int) -> None:
    if epoch != len(cuts):
        raise AbortedError(
            f"{label} is in epoch {len(cuts)}, but this writer is in epoch {epoch}. "
            "Another run has resumed it, so stop this one."
        )


def wrong_offset(label: str, steps: int, offset: int) -> AbortedError:
    return AbortedError(
        f"{label} has {steps} steps, but this call has offset {offset} and is no retry. "
        "Send steps in order, from one writer."
    )


def start_epoch(label: str, cuts: MutableSequence[int], steps: int, epoch: int, checkpoint: int) -> None:
    """Notes a cut back to a checkpoint, unless the steps that it covers are no longer the ones that it saw."""
    if epoch > len(cuts) or checkpoint > min([steps, *cuts[epoch:]]):
        raise FailedPreconditionError(
            f"{label} no longer holds the {checkpoint} steps of this checkpoint, because it was resumed from an "
            "earlier one or restored from a copy. Resume from that run's own latest checkpoint."
        )
    cuts.append(checkpoint)


def fingerprint(request: Message) -> bytes:
    """Tells a retry from a different request at the same offset."""
    return hashlib.sha256(request.SerializeToString(deterministic=True)).digest()
