"""Typed settings. A class of them is a frozen dataclass, whose annotations are all the checks of single values."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cache
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_type_hints

from annotated_types import Interval

from zpdrl.errors import InvalidArgumentError, did_you_mean

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_LARGEST = 10**15  # A float64, and so JSON in any language, holds every whole number up to here.
# Text may stand for a whole number, as 2e6 does, for a list or a table in JSON, or for a list's one entry.
_READINGS: tuple[Callable[[str], object], ...] = (float, json.loads, lambda text: [text] if text else [])

Count = Annotated[int, Interval(ge=0, le=_LARGEST)]
PositiveCount = Annotated[int, Interval(ge=1, le=_LARGEST)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
Positive = Annotated[float, Interval(gt=0)]
NotNegative = Annotated[float, Interval(ge=0)]


def parse_settings(kind: type, given: Mapping[str, object], hint: str = "") -> dict[str, Any]:
    """Some of a class's settings, each in its own type. A value may be text, as typed, and a key may use dashes.

    `hint` is a sentence for a key that resembles none.
    """
    known = [field.name for field in fields(kind)]
    parsed = {}
    for spelling, value in given.items():
        if (key := spelling.replace("-", "_")) not in known:
            raise InvalidArgumentError(f"There is no setting {key!r}.{did_you_mean(key, known) or f' {hint}'}".strip())
        parsed[key] = _parse(kind, key, value)
    return parsed


def _parse(kind: Any, key: str, value: Any) -> Any:
    from pydantic import ValidationError  # Here, because queries have no need of it and it is slow to import.

    checker = _checker(kind, key)
    try:
        return checker.validate_python(None if value == "" and NoneType in get_args(_types(kind)[key]) else value)
    except ValidationError as error:
        for reading in _READINGS if isinstance(value, str) else ():
            with suppress(ValueError):
                return checker.validate_python(reading(value))
        rules = [each["msg"].removeprefix("Input should ").partition(", unable")[0] for each in error.errors()]
        raise InvalidArgumentError(f"{key} is {value!r:.100}, but should {' or '.join(rules)}.") from None


@cache
def _checker(kind: type, key: str) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(_types(kind)[key], config=ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True))


@cache
def _types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)
