"""Whether the rows of two environments are of the same task, in the same layout and on the same scale."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from zpdrl.errors import FailedPreconditionError
from zpdrl.experience.schema.array_spec import ArraySpec
from zpdrl.experience.schema.layout import Layout
from zpdrl.experience.schema.rewards import NONE
from zpdrl.v1.experience_pb2 import Environment


class Difference(NamedTuple):
    name: str
    there: str
    here: str


def task_differences(stored: Environment, given: Environment) -> list[Difference]:
    """In the game, its arguments and its preprocessing. What only one side gives is unknown, and no difference."""
    known = {
        key: value for key, value in stored.preprocessing.items() if value != NONE or key not in ("reward", "score")
    }
    preprocessing = _unequal(known, given.preprocessing)
    # An id is only a name for a class with some arguments.
    same_class = stored.implementation and stored.implementation == given.implementation
    if stored.game and given.game and stored.game != given.game and not same_class:
        return [Difference("game", stored.game, given.game), *preprocessing]
    unset = dict.fromkeys([*stored.extra_arguments, *given.extra_arguments] if same_class else (), "the default")
    arguments = _unequal(unset | dict(stored.arguments), unset | dict(given.arguments))
    return arguments + preprocessing


def space_differences(stored: Environment, given: Environment) -> list[Difference]:
    ours, theirs = Layout(stored), Layout(given)
    return [
        Difference(role, _describe(left), _describe(right))
        for role, left, right in (("observations", ours.obs, theirs.obs), ("actions", ours.action, theirs.action))
        if len(left) != len(right) or not all(map(ArraySpec.agrees_with, left, right))
    ]


def require_agreement(stored: Environment, label: str, given: Environment, allowed: Collection[str] = ()) -> None:
    """Refuses a student's environment unless it is its teacher's, but for the `allowed` differences of task."""
    task, spaces = _not_allowed(stored, given, allowed), space_differences(stored, given)
    remedy = "Use the same game, arguments, spaces and wrappers"
    _refuse(stored, label, given, task + spaces, remedy if spaces else remedy + _how_to_allow(task))


def require_same(stored: Environment, label: str, given: Environment, allowed: Collection[str] | None = None) -> None:
    """Refuses to go on in another environment. A lesson may have `allowed` differences of task, a recording none."""
    task, layout = _not_allowed(stored, given, allowed or ()), space_differences(stored, given)
    if (stored.lanes or 1) != (given.lanes or 1):
        layout.append(Difference("lanes", str(stored.lanes or 1), str(given.lanes or 1)))
    remedy = "Resume in the environment that it began in"
    _refuse(stored, label, given, task + layout, remedy if layout or allowed is None else remedy + _how_to_allow(task))


def _not_allowed(stored: Environment, given: Environment, allowed: Collection[str]) -> list[Difference]:
    return [each for each in task_differences(stored, given) if each.name not in allowed]


def _how_to_allow(task: list[Difference]) -> str:
    names = [each.name for each in task]
    flags = " ".join(f"--allow-different {name}" for name in names)
    return f". If the difference is intended, say so with {flags}, or in Python allow_different={names}"


def _refuse(stored: Environment, label: str, given: Environment, differences: list[Difference], remedy: str) -> None:
    if differences:
        lines = "".join(f"\n  {name}: {there} there, {here} here" for name, there, here in differences)
        raise FailedPreconditionError(
            f"This environment ({given.id or 'no id'}) differs from that of {label} ({stored.id or 'no id'}). "
            f"{remedy}.{lines}"
        )


def _unequal(stored: Mapping[str, str], given: Mapping[str, str]) -> list[Difference]:
    shared = sorted(set(stored) & set(given))
    return [Difference(key, stored[key], given[key]) for key in shared if stored[key] != given[key]]


def _describe(specs: Sequence[ArraySpec]) -> str:
    return "; ".join(f"{'.'.join(spec.path)} {spec.describe()}".strip() for spec in specs)
