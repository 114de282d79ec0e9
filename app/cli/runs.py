"""The commands that run an experiment."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fednode.cli import flags
from fednode.core.address import Address
from fednode.core.errors import RunInterrupted

if TYPE_CHECKING:
    from fednode.core.config import Config
    from fednode.launch import Launch

log = logging.getLogger(__name__)


def run(
    config: flags.ConfigFile,
    overrides: flags.Overrides = None,
    nodes: flags.Nodes = None,
    out: flags.Out = None,
    http: flags.Http = flags.ANY_LOCAL_PORT,
    stay: flags.Stay = False,
    force: flags.Force = False,
    profile: flags.Profile = False,
    token_file: flags.TokenFile = None,
) -> None:
    """Run an experiment on a coordinator and local nodes."""
    from fednode.core.loading import load_config

    launch = _launch(None, http, (token_file,), out=out, nodes=nodes, force=force, stay=stay)
    _conduct(load_config(config, overrides or ()), launch, profile)


def coordinator(
    config: flags.ConfigFile,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where nodes connect.")],
    overrides: flags.Overrides = None,
    out: flags.Out = None,
    http: flags.Http = flags.ANY_LOCAL_PORT,
    stay: flags.Stay = False,
    force: flags.Force = False,
    profile: flags.Profile = False,
    token_file: flags.TokenFile = None,
    client_tokens: flags.ClientTokens = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    tls_ca: flags.TlsCa = None,
) -> None:
    """Run an experiment on the nodes that join. With the same --out again, it resumes."""
    from fednode.core.loading import load_config

    secrets = (token_file, client_tokens, tls_cert, tls_key, tls_ca)
    launch = _launch(listen, http, secrets, out=out, force=force, stay=stay)
    _conduct(load_config(config, overrides or ()), launch, profile)


def resume(
    run: flags.RunFolder,
    overrides: flags.Overrides = None,
    nodes: flags.Nodes = None,
    listen: flags.Listen = None,
    http: flags.Http = flags.ANY_LOCAL_PORT,
    stay: flags.Stay = False,
    force: flags.Force = False,
    profile: flags.Profile = False,
    token_file: flags.TokenFile = None,
    client_tokens: flags.ClientTokens = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    tls_ca: flags.TlsCa = None,
) -> None:
    """Continue a run from its last checkpoint. KEY=VALUE may change fleet keys and lengthen it."""
    from fednode.api import stored_config

    secrets = (token_file, client_tokens, tls_cert, tls_key, tls_ca)
    launch = _launch(listen, http, secrets, out=run, nodes=nodes, force=force, stay=stay, resuming=True)
    _conduct(stored_config(run, overrides or ()), launch, profile)


def verify(
    run: flags.RunFolder,
    nodes: flags.Nodes = None,
    listen: flags.Listen = None,
    force: flags.Force = False,
    token_file: flags.TokenFile = None,
    client_tokens: flags.ClientTokens = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    tls_ca: flags.TlsCa = None,
) -> None:
    """Repeat a run, and name the first step that differs. Exits 1 if one does."""
    from fednode.verify import verify

    secrets = (token_file, client_tokens, tls_cert, tls_key, tls_ca)
    verdict = verify(run, _launch(listen, flags.ANY_LOCAL_PORT, secrets, nodes=nodes, force=force))
    print(
        verdict.difference or f"{run} repeats: all {verdict.steps} steps are identical",
        *verdict.notes,
        sep="\n",
    )
    raise typer.Exit(1 if verdict.difference else 0)


def _launch(listen: str | None, http: str, secrets: tuple[Path | None, ...], **settings: Any) -> "Launch":
    from fednode.core.trust import read_trust
    from fednode.launch import Launch

    return Launch(
        listen=None if listen is None else Address.parse(listen, "--listen"),
        http=Address.parse(http, "--http"),
        trust=read_trust(*secrets),
        progress=True,
        **settings,
    )


def _conduct(config: "Config", launch: "Launch", profile: bool) -> None:
    from fednode.launch import conduct
    from fednode.profiling import profiling
    from fednode.progress import figures

    try:
        done = conduct(config, replace(launch, watchers=(profiling,) if profile else ()))
    except RunInterrupted as interruption:
        log.info("%s", interruption)
        raise typer.Exit(130) from None
    record = done.record
    summary = ", ".join(figures(record["figures"], tuple(record["figures"])))
    print(f"finished {record['step']} steps in {record['elapsed']:.1f} s: {summary}")
    for reason in record["inexact_reasons"]:
        print(f"not exact: {reason}")
    print(f"digest: {record['digest']}\nrun:    {shlex.quote(str(done.path))}")
