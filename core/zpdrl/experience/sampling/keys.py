"""A row's key is its source and its first step in one number. A dictionary's is its source and its id.

Sources are numbered from 0. With only sources 0 and 1, these are the keys that release 0.1.0 had.
"""

from zpdrl.experience.schema.array_spec import Array

_STEP_BITS = 48
_STEP_MASK = (1 << _STEP_BITS) - 1


def row_keys(source: int, steps: Array) -> Array:
    """Source 0's are its steps. Each further source counts down from the start of a negative range of its own."""
    return -1 - ((source - 1) << _STEP_BITS) - steps if source else steps


def steps_in(source: int, keys: Array) -> Array:
    """Of keys that are known to be one source's."""
    return row_keys(source, keys)  # It is its own inverse.


def sources_of(keys: Array) -> Array:
    return -(keys >> _STEP_BITS)


def steps_of(keys: Array) -> Array:
    steps: Array = (keys ^ keys >> 63) & _STEP_MASK
    return steps


def dictionary_keys(sources: Array, ids: Array) -> Array:
    """From the high bits down: the source without its lowest bit, the id, and that bit."""
    keys: Array = (sources >> 1 << _STEP_BITS | ids) << 1 | sources & 1
    return keys


def split_dictionary_key(key: int) -> tuple[int, int]:
    """Its source and its id."""
    return key >> _STEP_BITS + 1 << 1 | key & 1, key >> 1 & _STEP_MASK
