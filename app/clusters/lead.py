"""Leading a launch: start the coordinator and the machines, watch them, and end them all."""

import logging
import secrets
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fednode.clusters.request import Request
from fednode.clusters.tether import Tethered, fednode_command, tethered_script
from fednode.core.address import Address
from fednode.core.errors import INTERRUPTED, RunError
from fednode.core.trust import read_trust

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2


class Machine(Protocol):
    """The nodes on one machine."""

    name: str

    def status(self) -> int | None: ...

    def release(self) -> None: ...

    def join(self) -> None: ...


@dataclass(frozen=True)
class Contact:
    """What nodes need to join."""

    listen: Address
    token: str = field(repr=False)

    def address(self, own_host: str) -> Address:
        """`own_host` is how other machines know the coordinator's."""
        return Address(own_host, self.listen.port) if self.listen.is_every_interface else self.listen


class Signals:
    """Counts the requests to stop, from its making until the process ends. The existence of `file` is one."""

    def __init__(self, file: Path | None = None) -> None:
        self._received, self._file = 0, file
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)

    @property
    def count(self) -> int:
        return self._received + bool(self._file and self._file.exists())

    def _note(self, *_: object) -> None:
        self._received += 1


def after(seconds: float | None) -> Callable[[], bool]:
    start = time.monotonic()
    return lambda: seconds is not None and time.monotonic() - start >= seconds


def lead(
    flags: Sequence[str],
    listen: Address,
    start_machines: Callable[[Contact], Iterable[Machine]],
    signals: Signals,
    time_is_up: Callable[[], bool],
) -> int:
    """Runs a coordinator with these flags on this machine, and returns its exit status."""
    # The port is chosen here, so that the nodes can start while the coordinator does.
    contact = Contact(listen.tried("--listen"), read_trust().token or secrets.token_urlsafe())
    command = fednode_command(sys.executable, "coordinator", *flags, f"--listen={contact.listen}")
    coordinator = Tethered("the coordinator", tethered_script(command, contact.token))
    machines: list[Machine] = []
    try:
        machines.extend(start_machines(contact))
        return _watch(coordinator, machines, signals, time_is_up)
    finally:
        members = (coordinator, *machines)
        for member in members:
            member.release()
        for member in members:
            member.join()


def lead_from_here(request: Request, start_machines: Callable[[Contact], Iterable[Machine]]) -> int:
    """For engines with no queue, where the coordinator and the run folder stay on the user's machine."""
    signals = Signals()
    with tempfile.TemporaryDirectory(prefix="fednode-") as folder:
        flags = request.coordinator_flags(Path(folder))
        status = lead(flags, request.listen, start_machines, signals, after(request.seconds))
    if status == INTERRUPTED:
        log.info("or launch it again with --out %s", shlex.quote(str(request.out)))
    return status


def _watch(coordinator: Tethered, machines: list[Machine], signals: Signals, time_is_up: Callable[[], bool]) -> int:
    failed: list[Machine] = []
    passed_on, late = 0, False
    while (status := coordinator.status()) is None:
        for machine in machines:
            if machine not in failed and (ended := machine.status()):
                log.warning("the nodes on %s ended with status %d", machine.name, ended)
                failed.append(machine)
        if not late and time_is_up():
            log.info("the time is nearly up; writing a checkpoint")
            late = True
        if passed_on < max(signals.count, late, len(failed) == len(machines)):
            coordinator.interrupt()
            passed_on += 1
        time.sleep(POLL_SECONDS)
    if passed_on and status == 128 + signal.SIGTERM:  # it was still loading
        status = INTERRUPTED
    if status == INTERRUPTED and len(failed) == len(machines) and not (signals.count or late):
        raise RunError("no machine is left to run nodes; their own messages are above")
    return status
