"""`zpdrl store`."""

from pathlib import Path
from typing import Annotated

import typer

from zpdrl.cli.options import JsonOption, RegistryOption, connect_to_existing
from zpdrl.cli.printing import print_json, print_table
from zpdrl.cli.serving import HANDOVER_SECONDS, folder_of
from zpdrl.errors import DataLossError, printable

app = typer.Typer(help="Verify, back up and restore a registry's store.", no_args_is_help=True)


@app.command()
def verify(registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """Check every checksum and frame, while the registry goes on serving."""
    with connect_to_existing(registry) as connection:
        findings = connection.verify()
    damaged = [finding for finding in findings if finding.problem]
    if as_json:
        print_json(findings)
    elif damaged:
        print_table(["damaged", "problem"], [(finding.subject, finding.problem) for finding in damaged])
    else:
        print(f"The store is sound: {sum(finding.bytes for finding in findings) / 1e6:,.1f} MB checked.")
    if damaged:
        raise DataLossError("The store is damaged. Restore a backup, or delete what is listed.")


@app.command()
def backup(
    file: Annotated[str, typer.Argument(help="A new file, or a folder in which to make one named after the time.")],
    keep: Annotated[int | None, typer.Option(min=1, help="Keep only this many of this store's backups.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Verify the store and copy it as of one moment into a file, while the registry goes on serving."""
    with connect_to_existing(registry) as connection:
        written = connection.backup(file, keep)
    print(printable(f"Wrote {written} ({written.stat().st_size / 1e6:,.1f} MB)."))


@app.command()
def restore(
    source: Annotated[
        Path, typer.Argument(exists=True, help="A file from `zpdrl store backup`, or a folder for its latest one.")
    ],
    registry: RegistryOption = None,
) -> None:
    """Make a store from a backup, in a folder that holds none and is not being served."""
    from zpdrl.registry.storage import restoring
    from zpdrl.registry.storage.latest_backup import latest_backup

    file = latest_backup(source) if source.is_dir() else source
    folder = folder_of(registry, "restore")
    with file.open("rb") as stream:
        left_out = restoring.restore(stream, folder, HANDOVER_SECONDS)
    if left_out:
        raise DataLossError(
            f"Restored {file} into {folder.path}, but without what is damaged: {'; '.join(left_out)}. The rest is "
            "verified and can be served. To get that back, restore an earlier backup into a new folder."
        )
    print(printable(f"Restored {file} into {folder.path}, and verified it."))
