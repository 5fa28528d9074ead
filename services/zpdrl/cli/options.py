"""Options that several commands share."""

import ast
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zpdrl.errors import InvalidArgumentError, NotFoundError
from zpdrl.folder import DEFAULT_FOLDER, REGISTRY_VARIABLE, is_address, registry_target

if TYPE_CHECKING:
    from zpdrl.client import Registry

RegistryOption = Annotated[
    str | None,
    typer.Option(
        "--registry",
        envvar=REGISTRY_VARIABLE,
        metavar="FOLDER|HOST:PORT",
        show_default=DEFAULT_FOLDER,
        help="The registry to use.",
    ),
]
Text = str | None
Count = int | None
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other setting that train --dry-run lists; may be repeated."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EnvArgOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="An argument of the environment, as JSON or text; may be repeated."),
]


def connect(registry: str | None) -> "Registry":
    from zpdrl import client

    return client.connect(registry)


def parse_assignments(
    assignments: list[str] | None, option: str = "--set", example: str = "learning_rate=1e-3"
) -> dict[str, object]:
    pairs: dict[str, object] = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InvalidArgumentError(f"{option} takes KEY=VALUE, as in {example}, not {assignment!r}.")
        key, value = key.strip().replace("-", "_"), value.strip()
        if pairs.setdefault(key, value) != value:
            raise InvalidArgumentError(f"{option} gives {key} both {pairs[key]!r} and {value!r}. Give one of them.")
    return pairs


def with_assignments(flags: Mapping[str, object], assignments: list[str] | None) -> dict[str, object]:
    """The settings that have flags of their own, and those of --set."""
    given = {key: value for key, value in flags.items() if value is not None}
    for key, value in parse_assignments(assignments).items():
        if str(given.setdefault(key, value)) != value:
            raise InvalidArgumentError(f"{key} is given both as {given[key]!r} and as {value!r}. Give one of them.")
    return given


def parse_arguments(assignments: list[str] | None) -> dict[str, object]:
    """The values of --env-arg, each as JSON, or else as a Python literal, or else as text."""

    def parse(text: str) -> object:
        with suppress(ValueError):
            return json.loads(text)
        try:
            json.dumps(value := ast.literal_eval(text))  # A run's settings are stored so.
        except (ValueError, SyntaxError):
            return text
        except TypeError:
            raise InvalidArgumentError(f"--env-arg takes what JSON can hold, not {text}. Use a list.") from None
        return value

    return {key: parse(str(text)) for key, text in parse_assignments(assignments, "--env-arg", "length=20").items()}


def connect_to_existing(registry: str | None) -> "Registry":
    """A mistyped folder would otherwise be made, and then verify and back up as an empty store."""
    target = str(registry_target(registry))
    if not is_address(target) and not Path(os.path.expanduser(target), "data.mdb").exists():
        raise NotFoundError(f"There is no store in {target}. Name the registry with --registry.")
    return connect(target)
