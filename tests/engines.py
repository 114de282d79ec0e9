"""A real sshd, Slurm and Ray, each inside a network namespace that has loopback only."""

import importlib.util
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from processes import Process, is_gone, wait_for

SLURM = """\
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
NodeName=first NodeHostname=localhost Port=7001 CPUs=4 RealMemory=4000
NodeName=second NodeHostname=localhost Port=7002 CPUs=4 RealMemory=4000
PartitionName=short Nodes=first,second Default=YES State=UP
"""

SSHD = """\
ListenAddress 127.0.0.1:2222
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
PasswordAuthentication no
PermitRootLogin prohibit-password
"""

SSH = """\
Host unreachable
  Port 2223
Host *
  HostName 127.0.0.1
  Port 2222
  IdentityFile {folder}/user
  UserKnownHostsFile {folder}/known_hosts
"""


class Island:
    """Its host name is localhost. Whatever runs in it was started by a test, and ends with it."""

    def __init__(self, folder):
        self.folder, self.env, self._daemons = folder, {"RAY_USAGE_STATS_ENABLED": "0"}, []
        # Slurm resolves no name while 127.0.0.1 is the only address.
        script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && echo up && read -r"
        command = ["unshare", "--net", "--uts", "bash", "-c", script]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"up\n"
        self._network = _network(self._holder.pid)
        assert self._network != _network(os.getpid())
        self.prefix = ["nsenter", f"--target={self._holder.pid}", "--net", "--uts"]

    def run(self, *command, check=True):
        command = [*self.prefix, *map(str, command)]
        return subprocess.run(command, env=os.environ | self.env, stdout=subprocess.PIPE, text=True, check=check).stdout

    def serve(self, *command):
        log = self.folder / f"{len(self._daemons)}.log"
        self._daemons.append(Process([*self.prefix, *map(str, command)], log, env=os.environ | self.env))
        return self._daemons[-1]

    def launch(self, processes, *args, env=None):
        return processes.start("launch", *args, prefix=self.prefix, env=self.env | (env or {}))

    def members(self):
        found = []
        for process in psutil.process_iter(["cmdline"]):
            with suppress(OSError):
                found += [process] if _network(process.pid) == self._network and not is_gone(process) else []
        return found

    def fednodes(self):
        """Coordinators, nodes and launchers, and the shells that tether them."""
        lines = [(process, process.info["cmdline"] or []) for process in self.members()]
        return [process for process, words in lines if "fednode" in words or words == ["bash", "-s"]]

    def is_left_clean(self):
        return wait_for(lambda: not self.fednodes(), "the launch's processes to end")

    def close(self):
        while members := self.members():
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        for process in (self._holder, *self._daemons):
            process.wait()


def _network(pid):
    return Path(f"/proc/{pid}/ns/net").readlink()


@contextmanager
def island(*programs, module=None):
    missing = [name for name in ("ip", "unshare", "nsenter", *programs) if not shutil.which(name)]
    missing += [module] if module and not importlib.util.find_spec(module) else []
    if os.geteuid() != 0 or missing:
        pytest.skip(f"needs {', '.join(missing) or 'root'}")
    with tempfile.TemporaryDirectory() as folder:  # short, for Ray's sockets
        made = Island(Path(folder))
        try:
            yield made
        finally:
            made.close()


def start_sshd(place):
    """Every host name leads to it, but `unreachable`. Returns the client's config."""
    folder = place.folder
    for key in ("host", "user"):
        place.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:2222 {(folder / 'host.pub').read_text()}")
    for name, text in (("sshd_config", SSHD), ("ssh_config", SSH)):
        (folder / name).write_text(text.format(folder=folder))
    Path("/run/sshd").mkdir(exist_ok=True)
    place.serve(shutil.which("sshd"), "-D", "-e", "-f", folder / "sshd_config").says("Server listening")
    return folder / "ssh_config"


def start_slurm(place):
    """Two machines, `first` and `second`."""
    config = place.folder / "slurm.conf"
    config.write_text(SLURM.format(folder=place.folder))
    place.env["SLURM_CONF"] = str(config)
    place.serve("slurmctld", "-D").says("Running as primary")
    for name in ("first", "second"):
        place.serve("slurmd", "-D", "-N", name)
    wait_for(lambda: place.run("sinfo", "--noheader", "--format=%D %T") == "2 idle\n", "Slurm's machines")


def start_ray(place):
    """Two machines of one core each. Returns the head's address."""
    start = sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", "--num-cpus=1"
    start += "--node-ip-address=127.0.0.2", "--object-store-memory=80000000", f"--plasma-directory={place.folder}"
    head = "--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={place.folder}"
    place.env |= {"PYTHONUNBUFFERED": "1", "RAY_TMPDIR": str(place.folder)}
    place.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    place.serve(*start, *head).says("Ray runtime started")
    place.serve(*start, "--address=127.0.0.2:6379").says("Ray runtime started")
    return "127.0.0.2:6379"
