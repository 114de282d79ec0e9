"""The entry point: commands, logging and exit statuses."""

import logging
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated

import typer

from fednode.cli import clusters, configs, holdem, machine, nodes, results, runs, stress, studies, ui
from fednode.core import kernel_cache
from fednode.core.errors import FednodeError

INTERNAL = ("slurm-machine", "pbs-machine")  # what a job's script runs on each machine


def _group(commands: Mapping[str, Callable[..., None]], about: str) -> typer.Typer:
    group = typer.Typer(
        help=about, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    for name, command in commands.items():
        group.command(name, hidden=name in INTERNAL)(command)
    return group


# Each command imports what it needs when it runs, so that `--help` and a node start at once.
COMMANDS: dict[str, Callable[..., None]] = {
    "init": configs.init,
    "run": runs.run,
    "resume": runs.resume,
    "verify": runs.verify,
    "eval": results.evaluate,
    "export": results.export,
    "predict": results.predict,
    "play": results.play,
    "advise": holdem.advise,
    "inspect": holdem.inspect,
    "stats": studies.stats,
    "sweep": studies.sweep,
    "compare": studies.compare,
    "ui": ui.ui,
    "coordinator": runs.coordinator,
    "node": nodes.node,
    "certs": nodes.certs,
    "stress": stress.stress,
    "schema": configs.schema,
    "info": machine.info,
    "selftest": machine.selftest,
}
BENCH: dict[str, Callable[..., None]] = {"hardware": machine.hardware, "compare": machine.compare}
LAUNCH: dict[str, Callable[..., None]] = {
    "slurm": clusters.on_slurm,
    "pbs": clusters.on_pbs,
    "ray": clusters.on_ray,
    "ssh": clusters.over_ssh,
    "slurm-machine": clusters.slurm_machine,
    "pbs-machine": clusters.pbs_machine,
}

app = _group(COMMANDS, "A federated node simulator: one config, one result, on one node or fifty.")
app.add_typer(_group(BENCH, "Measure this machine."), name="bench")
app.add_typer(_group(LAUNCH, "Start a coordinator and nodes on a cluster."), name="launch")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fednode {version('fednode')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """The flags that stand before a command."""


class _Handler(logging.Handler):
    """Looks up `sys.stderr` for each line, because the progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        with suppress(OSError):  # the terminal has closed, and there may still be runs to stop
            sys.stderr.write(f"{level}{record.getMessage()}\n")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # raised later where a task may use more
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures reach us as errors, which we explain
    # A DataLoader's workers are forks that never use gRPC. Its handlers for a fork would end them.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    kernel_cache.separate_if_asked()
    log = logging.getLogger("fednode")
    log.handlers = [_Handler()]
    log.setLevel(logging.INFO)
    log.propagate = False  # or each line shows twice once Opacus or a user's module has called logging.basicConfig
    try:
        app(prog_name="fednode")
    except FednodeError as error:
        log.error("%s", error)
        sys.exit(error.exit_status)
