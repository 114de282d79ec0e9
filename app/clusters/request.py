"""What a launch asks of a cluster, and the two commands that it runs there."""

import json
import re
import secrets
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fednode.coordinator.folder import RunFolder
from fednode.core import experiment, modules
from fednode.core.address import ANY_LOCAL_PORT, Address
from fednode.core.config import MAX_NODES, Config
from fednode.core.errors import InputError

PATIENCE_SECONDS = 120  # after which nodes that nobody could stop, on a machine that is cut off, end by themselves
SECONDS = {"s": 1, "m": 60, "": 60, "h": 3600, "d": 86400}
MEGABYTES = {"m": 1, "g": 2**10, "t": 2**20}


@dataclass(frozen=True)
class Request:
    """GPUs and memory are those of each machine. Nothing here changes the result."""

    config: Config
    out: Path
    listen: Address
    http: Address = ANY_LOCAL_PORT
    cores: Sequence[int | None] = (1,)  # an entry for each machine; None takes what it has. Only ssh's differ
    gpus: int = 0
    megabytes: int | None = None
    seconds: int | None = None
    setup: Sequence[str] = ()  # shell, by design
    python: str = sys.executable

    def __post_init__(self) -> None:
        hardware = self.config.hardware
        if reason := self.config.turns_away(""):
            raise InputError(f"{reason}, so each site must start its own node; use fednode coordinator")
        if hardware.device == "auto":
            raise InputError("hardware.device can be auto only with local nodes; name cpu, mps or cuda")
        if self.gpus and hardware.device != "cuda":
            raise InputError(f"--gpus is {self.gpus}, but hardware.device is {hardware.device}; set it to cuda")
        hardware.check_precision()
        for machine in range(self.machines):
            self._nodes(machine)
        modules.fingerprints(self.config.references(), self.config.module_path)
        self._check_folder()

    @property
    def machines(self) -> int:
        return len(self.cores)

    def _check_folder(self) -> None:
        """The coordinator would refuse the same, but only after the wait in a queue."""
        folder = RunFolder(self.out)
        folder.close()
        try:
            if folder.stored:
                experiment.continued(folder.stored, self.config)
        except InputError as difference:
            raise InputError(f"{self.out} holds another experiment ({difference}); choose another --out") from None

    def coordinator_flags(self, folder: Path) -> list[str]:
        """Copies the config into `folder`, so that a later edit does not reach a job that is queued or requeued."""
        wanted = self.config.nodes.count
        certain = sum(self._nodes(machine) or 1 for machine in range(self.machines))
        # The run waits for no more nodes than will come. Editing the loaded config keeps the clients it implied.
        document = self.config.edited("nodes.count", 1 if wanted == "auto" else min(wanted, certain)).model_dump(
            mode="json"
        )
        (folder / "config.json").write_text(json.dumps(document, indent=2) + "\n")
        return [str(folder / "config.json"), f"--out={self.out}", f"--http={self.http}"]

    def node_flags(self, machine: int = 0) -> list[str]:
        """All but the coordinator's address."""
        config = self.config
        return [
            f"--count={self._nodes(machine) or 'auto'}",
            *(f"--device={config.hardware.device}", f"--patience={PATIENCE_SECONDS}"),
            *(f"--allow={module}" for module in modules.fingerprints(config.references(), config.module_path)),
            *(f"--module-path={folder}" for folder in config.module_path),
            *(["--pin"] if config.nodes.pin else []),
        ]

    def _nodes(self, machine: int) -> int | None:
        """None if only the machine itself can tell."""
        hardware, cores = self.config.hardware, self.cores[machine]
        if hardware.device != "cpu":
            return self.gpus or None
        if hardware.num_threads == "auto":
            return 1
        width = hardware.threads * max(1, hardware.parallel_clients)
        if cores is None and width == 1:
            return None
        if cores is None or cores < width:
            raise InputError(f"a node of this config needs {width} cores; give --cores {width} or more")
        return min(cores // width, MAX_NODES)


def new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def parse_time(text: str) -> int:
    """In seconds. Two fields, as in 1:30, are refused: people and schedulers read them differently."""
    seconds = 0
    if plain := re.fullmatch(r"([0-9]{1,6}) ?([smhd]?)", text.lower()):
        seconds = int(plain[1]) * SECONDS[plain[2]]
    elif clock := re.fullmatch(r"(?:([0-9]{1,3})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])", text):
        seconds = sum(int(field) * SECONDS[unit] for field, unit in zip(clock.groups("0"), "dhms", strict=True))
    if not seconds:
        raise InputError(f"--time is {text!r}, but should be like 90m, 12h, 2d, 12:00:00 or 2-00:00:00")
    return seconds


def parse_memory(text: str) -> int:
    """In megabytes of 2**20 bytes, as schedulers count them."""
    size = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]{1,2})?) ?([mgt])(?:i?b)?", text.lower())
    if not size or float(size[1]) * MEGABYTES[size[2]] < 1:
        raise InputError(f"--memory is {text!r}, but should be a size with its unit, like 500M or 16G")
    return round(float(size[1]) * MEGABYTES[size[2]])
