"""The commands that run an experiment."""

import logging
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from fednode.cli import flags
from fednode.cli.groups import grouped
from fednode.core.address import Address
from fednode.core.errors import INTERRUPTED, RunInterrupted

if TYPE_CHECKING:
    from fednode.core.config import Config
    from fednode.core.trust import Trust

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFlags:
    http: flags.Http = flags.ANY_LOCAL_PORT
    stay: flags.Stay = False
    force: flags.Force = False
    profile: Annotated[bool, Option("--profile", help="Show where the time went, and write trace.json.")] = False
    wait_for_turn: Annotated[bool, Option("--wait-for-turn", hidden=True)] = False  # for the runs of `ui --listen`
    stop_at_eof: Annotated[bool, Option("--stop-at-eof", hidden=True)] = False  # for all runs of `ui`


@grouped
def run(
    config: flags.ConfigFile,
    overrides: flags.Overrides = None,
    *,
    nodes: flags.Nodes = None,
    out: flags.Out = None,
    run_flags: RunFlags,
    token_file: flags.TokenFile = None,
) -> None:
    """Run an experiment on a coordinator and local nodes."""
    from fednode.core.loading import load_config

    _run_and_report(
        load_config(config, overrides or ()), run_flags, flags.Credentials(token_file).read(), out=out, nodes=nodes
    )


@grouped
def coordinator(
    config: flags.ConfigFile,
    overrides: flags.Overrides = None,
    *,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where nodes connect.")],
    out: flags.Out = None,
    run_flags: RunFlags,
    credentials: flags.Credentials,
    client_tokens: flags.ClientTokens = None,
) -> None:
    """Run an experiment on the nodes that join. With the same --out again, it resumes."""
    from fednode.core.loading import load_config

    trust = credentials.read(client_tokens)
    _run_and_report(load_config(config, overrides or ()), run_flags, trust, listen=_address(listen), out=out)


@grouped
def resume(
    run: flags.RunFolder,
    overrides: flags.Overrides = None,
    *,
    nodes: flags.Nodes = None,
    listen: flags.Listen = None,
    run_flags: RunFlags,
    credentials: flags.Credentials,
    client_tokens: flags.ClientTokens = None,
) -> None:
    """Continue a run from its last checkpoint. KEY=VALUE may change fleet keys and lengthen it."""
    from fednode.coordinator.folder import read_config

    config = read_config(run, overrides or ())
    trust = credentials.read(client_tokens)
    _run_and_report(config, run_flags, trust, listen=_address(listen), out=run, nodes=nodes, resuming=True)


@grouped
def verify(
    run: flags.RunFolder,
    *,
    nodes: flags.Nodes = None,
    listen: flags.Listen = None,
    force: flags.Force = False,
    credentials: flags.Credentials,
    client_tokens: flags.ClientTokens = None,
) -> None:
    """Repeat a run, and name the first step that differs. Exits 1 if one does."""
    from fednode.finished.verify import verify
    from fednode.running.launch import LaunchOptions

    trust = credentials.read(client_tokens)
    verdict = verify(run, LaunchOptions(nodes=nodes, listen=_address(listen), trust=trust, progress=True, force=force))
    print(verdict.difference or f"{run} repeats: all {verdict.steps} steps are identical", *verdict.notes, sep="\n")
    raise typer.Exit(1 if verdict.difference else 0)


def _address(listen: str | None) -> Address | None:
    return None if listen is None else Address.parse(listen, "--listen")


def _run_and_report(config: "Config", run_flags: RunFlags, trust: "Trust", **options: Any) -> None:
    """`options` holds the fields of `LaunchOptions` that say where the run and its nodes are."""
    from fednode.core.meanings import recorded_meanings
    from fednode.running.launch import LaunchOptions, execute_run
    from fednode.running.profiling import profiling
    from fednode.running.progress import figures
    from fednode.running.signals import stop_at_eof

    if run_flags.stop_at_eof:
        stop_at_eof()
    http = Address.parse(run_flags.http, "--http")
    watchers = (profiling,) if run_flags.profile else ()
    launch = LaunchOptions(
        http=http,
        stay=run_flags.stay,
        trust=trust,
        progress=True,
        force=run_flags.force,
        wait_for_turn=run_flags.wait_for_turn,
        watchers=watchers,
        **options,
    )
    try:
        done = execute_run(config, launch)
    except RunInterrupted as interruption:
        log.info("%s", interruption)
        raise typer.Exit(INTERRUPTED) from None
    record = done.record
    summary = ", ".join(figures(record["figures"], record["figures"], recorded_meanings(record)))
    unit = record["unit"] if record["step"] == 1 else f"{record['unit']}s"
    print(f"finished {record['step']} {unit} in {record['elapsed']:.1f} s: {summary}")
    if record.get("early_end"):
        print(f"ended early: {record['early_end']}")
    for reason in record["inexact_reasons"]:
        print(f"not exact: {reason}")
    print(f"digest: {record['digest']}\nrun:    {shlex.quote(str(done.path))}")
