"""Puts the commands together, and turns errors into messages."""

import os
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from zpdrl.cli import datasets, learning, lessons, policies, recording, serving, store, studies, teachers
from zpdrl.cli.repeats import RefusingRepeats
from zpdrl.errors import ZpdrlError, printable

# The modules that each extra brings.
_EXTRAS = {
    "learner": ("torch", "ale_py", "matplotlib", "tensorboard"),
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "video": ("av",),
}

app = typer.Typer(
    cls=RefusingRepeats,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(learning.demo)
app.command()(learning.train)
app.command("eval")(policies.evaluate)
app.command()(policies.export)
app.command()(studies.study)
app.command()(studies.report)
app.command()(teachers.select)
app.command()(serving.serve)
teachers.app.command()(recording.record)
teachers.app.command("import")(datasets.import_dataset)
teachers.app.command("export")(datasets.export_dataset)
app.add_typer(teachers.app, name="teachers", cls=RefusingRepeats)
app.add_typer(lessons.app, name="lessons", cls=RefusingRepeats)
app.add_typer(store.app, name="store", cls=RefusingRepeats)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("zpdrl"))
        raise typer.Exit


@app.callback()
def zpdrl(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Teach off-policy learners from earlier runs. Start with `zpdrl demo`."""


def main() -> None:
    # gRPC would otherwise log, beside our message, each failure that it reports.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {printable(str(message))}\n"
    try:
        app(prog_name="zpdrl")
    except (ZpdrlError, OSError) as error:
        sys.exit(printable("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())])))
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRAS.items():
            if (error.name or "").partition(".")[0] in modules:
                remedy = f"Install the {extra} extra: pip install '.[{extra}]' in a clone."
                sys.exit(f"Error: This command needs {error.name}. {remedy}")
        raise
