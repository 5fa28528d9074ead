"""Options that several commands share."""

import os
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
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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
        pairs[key.strip()] = value.strip()
    return pairs


def connect_to_existing(registry: str | None) -> "Registry":
    """A mistyped folder would otherwise be made, and then verify and back up as an empty store."""
    target = str(registry_target(registry))
    if not is_address(target) and not Path(os.path.expanduser(target), "data.mdb").exists():
        raise NotFoundError(f"There is no store in {target}. Name the registry with --registry.")
    return connect(target)
