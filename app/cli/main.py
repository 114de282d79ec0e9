"""The entry point: commands, logging and exit statuses."""

import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fednode.cli import clusters, machine, nodes, results, runs, stress, studies, ui
from fednode.core.errors import FednodeError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (runs.run, runs.coordinator, nodes.node, runs.resume, runs.verify, nodes.certs, machine.info):
    app.command()(command)
app.command()(studies.sweep)
app.command()(studies.compare)
app.command("eval")(results.evaluate)
app.command()(results.export)
app.command()(results.play)
app.command()(results.advise)
app.add_typer(machine.bench, name="bench")
app.add_typer(ui.commands)
app.add_typer(stress.commands)
app.add_typer(clusters.commands, name="launch")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fednode {version('fednode')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A federated node simulator: one config, one result, on one node or fifty."""


class _Handler(logging.Handler):
    """Looks up `sys.stderr` for each line, because the progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        sys.stderr.write(f"{level}{record.getMessage()}\n")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # raised later where a task may use more
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures reach us as errors, which we explain
    log = logging.getLogger("fednode")
    log.handlers = [_Handler()]
    log.setLevel(logging.INFO)
    try:
        app(prog_name="fednode")
    except FednodeError as error:
        log.error("%s", error)
        sys.exit(error.exit_status)
