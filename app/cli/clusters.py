"""The commands that start a run on other machines."""

import logging
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from fednode.cli import flags
from fednode.core.address import Address

if TYPE_CHECKING:
    from fednode.clusters.request import Request

log = logging.getLogger(__name__)

commands = typer.Typer(no_args_is_help=True, help="Start a coordinator and nodes on a cluster.")

Partition = Annotated[str | None, Option("--partition", "--queue", metavar="NAME", help="Where the job queues.")]
Account = Annotated[str | None, Option(metavar="NAME", help="Who is charged.")]
JobTime = Annotated[
    str, Option(metavar="LIMIT", help="Of each job, such as 90m or 12:00:00. The run goes on in the next.")
]
RunTime = Annotated[str | None, Option(metavar="LIMIT", help="Stop with a checkpoint after this long, such as 90m.")]
Margin = Annotated[int, Option(metavar="SECONDS", min=1, max=65535, help="Checkpoint this long before the limit.")]
Machines = Annotated[int, Option(metavar="N", min=1, max=4096, help="How many machines run nodes.")]
Cores = Annotated[int, Option(metavar="N", min=1, help="Cores on each machine, which its nodes fill.")]
Gpus = Annotated[int, Option(metavar="N", min=0, help="GPUs on each machine; each gets a node.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Memory on each machine, such as 16G.")]
Setup = Annotated[list[str] | None, Option(metavar="LINE", help="A line of bash to run first; may be repeated.")]
Python = Annotated[str | None, Option(metavar="PATH", help="The machines' Python with fednode. Default: this one.")]
Listen = Annotated[str, Option(metavar="HOST:PORT", help="Where the coordinator listens, behind a token.")]

ANY_PORT = "0.0.0.0:0"


@commands.command("slurm")
def on_slurm(
    config: flags.ConfigFile,
    overrides: flags.Overrides = None,
    out: flags.Out = None,
    partition: Partition = None,
    account: Account = None,
    time: JobTime = "1h",
    margin: Margin = 120,
    machines: Machines = 1,
    cores: Cores = 1,
    gpus: Gpus = 0,
    memory: Memory = None,
    setup: Setup = None,
    python: Python = None,
    listen: Listen = ANY_PORT,
    http: flags.Http = flags.ANY_LOCAL_PORT,
    detach: Annotated[bool, Option("--detach", help="Print the job's number and return.")] = False,
) -> None:
    """Submit a Slurm job that requeues itself until the run has finished, and follow it."""
    from fednode.clusters import batch, slurm

    request = _request(config, overrides, out, time, memory, setup, python, listen, http, [cores] * machines, gpus)
    raise typer.Exit(slurm.launch(request, batch.Queue(partition, account, margin), detach))


@commands.command("pbs")
def on_pbs(
    config: flags.ConfigFile,
    overrides: flags.Overrides = None,
    out: flags.Out = None,
    partition: Partition = None,
    account: Account = None,
    time: JobTime = "1h",
    margin: Margin = 120,
    machines: Machines = 1,
    cores: Cores = 1,
    gpus: Gpus = 0,
    memory: Memory = None,
    setup: Setup = None,
    python: Python = None,
    listen: Listen = ANY_PORT,
    http: flags.Http = flags.ANY_LOCAL_PORT,
) -> None:
    """Write a PBS job script, and print its path."""
    from fednode.clusters import batch, pbs

    request = _request(config, overrides, out, time, memory, setup, python, listen, http, [cores] * machines, gpus)
    script = pbs.write_job(request, batch.Queue(partition, account, margin))
    log.info("submit it with: qsub %s", shlex.quote(str(script)))
    print(script)


@commands.command("ray")
def on_ray(
    config: flags.ConfigFile,
    overrides: flags.Overrides = None,
    out: flags.Out = None,
    address: Annotated[str, Option(metavar="auto|HOST:PORT", help="The head of this machine's cluster.")] = "auto",
    time: RunTime = None,
    machines: Machines = 1,
    cores: Cores = 1,
    gpus: Gpus = 0,
    memory: Memory = None,
    setup: Setup = None,
    python: Python = None,
    listen: Listen = ANY_PORT,
    http: flags.Http = flags.ANY_LOCAL_PORT,
) -> None:
    """Run a coordinator here, and nodes on a running Ray cluster."""
    from fednode.clusters import ray

    request = _request(config, overrides, out, time, memory, setup, python, listen, http, [cores] * machines, gpus)
    raise typer.Exit(ray.launch(request, address))


@commands.command("ssh")
def over_ssh(
    config: flags.ConfigFile,
    hosts: Annotated[Path, Option(metavar="FILE", help="A `[USER@]HOST [CORES]` line for each machine.")],
    overrides: flags.Overrides = None,
    out: flags.Out = None,
    ssh_config: Annotated[Path | None, Option(metavar="FILE", help="Read this in place of ~/.ssh/config.")] = None,
    time: RunTime = None,
    cores: Annotated[int | None, Option(metavar="N", min=1, help="Where a line gives none. Default: all.")] = None,
    setup: Setup = None,
    python: Python = None,
    listen: Listen = ANY_PORT,
    http: flags.Http = flags.ANY_LOCAL_PORT,
) -> None:
    """Run a coordinator here, and nodes on machines that ssh reaches without a password."""
    from fednode.clusters import ssh

    listed = ssh.read_hosts(hosts)
    each = [own or cores for own in listed.values()]
    request = _request(config, overrides, out, time, None, setup, python, listen, http, each, 0)
    raise typer.Exit(ssh.launch(request, list(listed), ssh_config))


@commands.command(hidden=True)
def slurm_machine(folder: Path) -> None:
    from fednode.clusters import slurm

    raise typer.Exit(slurm.take_part(folder))


@commands.command(hidden=True)
def pbs_machine(folder: Path, rank: int, job: str, spent: int) -> None:
    from fednode.clusters import pbs

    raise typer.Exit(pbs.take_part(folder, rank, job, spent))


def _request(
    config: Path,
    overrides: list[str] | None,
    out: Path | None,
    time: str | None,
    memory: str | None,
    setup: list[str] | None,
    python: str | None,
    listen: str,
    http: str,
    cores: Sequence[int | None],
    gpus: int,
) -> "Request":
    from fednode.clusters.amounts import parse_memory, parse_time
    from fednode.clusters.request import Request, new_name
    from fednode.core.loading import load_config

    loaded = load_config(config, overrides or ())
    return Request(
        config=loaded,
        out=(out or Path("runs", f"{loaded.workload}-{new_name()}")).resolve(),
        listen=Address.parse(listen, "--listen"),
        http=Address.parse(http, "--http"),
        megabytes=None if memory is None else parse_memory(memory),
        seconds=None if time is None else parse_time(time),
        setup=setup or (),
        python=python or sys.executable,
        cores=cores,
        gpus=gpus,
    )
