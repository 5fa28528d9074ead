"""Turns whatever goes wrong with a file into one error that names it."""

from collections.abc import Iterator
from contextlib import contextmanager

from zpdrl.errors import InvalidArgumentError, ZpdrlError


class BadFileError(InvalidArgumentError):
    """Names its file already."""


class CallersError(Exception):
    """Carries an error of the caller's own generator past `reading`, which would blame the data."""


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Inside, an InvalidArgumentError need only give the cause and the remedy. The innermost file is named."""
    try:
        yield
    except BadFileError:
        raise
    except InvalidArgumentError as error:
        raise BadFileError(f"Cannot import {file}: {error}") from None
    except (ZpdrlError, CallersError):
        raise
    except ImportError as error:
        raise BadFileError(f"Cannot import {file}: {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise BadFileError(
            f"Cannot import {file}: {error.strerror}. Check that it was copied and is readable."
        ) from None
    except Exception as error:  # The parsers of zip, gzip, .npy, HDF5, JPEG and JSON have no common error.
        raise BadFileError(
            f"Cannot import {file}: it is truncated or damaged ({type(error).__name__}: {error!s:.300}). "
            "Copy it or write it again."
        ) from error
