"""Compose services without a container engine: each command gets its own network, host name and mounts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from processes import Process, Processes, wait_for

DEPLOY = Path(__file__).parents[1] / "deploy"
HOSTS = ("coordinator", "prometheus", "stress", "node-1", "node-2", "node-3")

needs_compose = pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("bwrap")), reason="needs root, iproute2, bubblewrap"
)


def services(*files, **variables):
    """As compose itself resolves them."""
    command = ["docker-compose", *(f"--file={DEPLOY / name}" for name in ("compose.yaml", *files)), "--profile=stress"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())} | variables
    text = subprocess.check_output([*command, "config", "--format=json"], env=environment)
    return json.loads(text)["services"]


def from_dockerfile(instruction):
    """What follows the last such instruction."""
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    return [line for line in lines if line.startswith(f"{instruction} ")][-1].partition(" ")[2]


class Containers(Processes):
    """The programs are this machine's, not an image's."""

    def __init__(self, folder):
        super().__init__(folder)
        self._namespaces, self._entries = [], {}

    def connect(self):
        switch = self._namespace("switch")
        commands = [f"-n {switch} link add name lan type bridge", f"-n {switch} link set lan up"]
        for number, name in enumerate(map(self._namespace, HOSTS), 1):
            commands += [
                f"-n {name} link add eth0 type veth peer name port{number} netns {switch}",
                f"-n {switch} link set port{number} master lan up",
                f"-n {name} address add 10.78.0.{number}/24 dev eth0",
                *(f"-n {name} link set {link} up" for link in ("eth0", "lo")),
            ]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        (self._folder / "hosts").write_text("".join(f"10.78.0.{n} {host}\n" for n, host in enumerate(HOSTS, 1)))

    def volume(self, name):
        path = self._folder / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def up(self, host, service):
        built = "build" in service
        program = service.get("entrypoint") or (json.loads(from_dockerfile("ENTRYPOINT")) if built else [host])
        self._entries[host] = self._entry(host, service), self._environment(service), service
        prefix, environment, _ = self._entries[host]
        log = self._folder / f"{len(self._started)}-{host}.log"
        self._started.append(Process([*prefix, *program, *(service["command"] or ())], log, env=environment))
        return self._started[-1]

    def execute(self, host, *command):
        prefix, environment, _ = self._entries[host]
        return subprocess.run([*prefix, *command], env=environment, capture_output=True, text=True, check=False)

    def is_healthy(self, host):
        form, *command = self._entries[host][2]["healthcheck"]["test"]
        assert form == "CMD"
        return self.execute(host, *command).returncode == 0

    def becomes_healthy(self, host):
        wait_for(lambda: self.is_healthy(host), f"{host} to be healthy")

    def down(self):
        self.end_all()
        for name in self._namespaces:
            subprocess.run(["ip", "netns", "delete", name], check=False)

    def _namespace(self, host):
        name = f"fednode-{os.getpid()}-{host}"
        if name not in self._namespaces:
            subprocess.run(["ip", "netns", "add", name], check=True)
            self._namespaces.append(name)
        return name

    def _entry(self, host, service):
        entry = ["ip", "netns", "exec", self._namespace(host), "bwrap", "--unshare-uts", "--hostname", host]
        for path in Path("/").iterdir():
            entry += ["--ro-bind", path, path] if path.is_dir() and path.name not in ("dev", "proc") else []
        entry += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/scratch"]
        entry += ["--ro-bind", self._folder / "hosts", "/etc/hosts"]
        for mount in service["volumes"]:
            source = self.volume(mount["source"]) if mount["type"] == "volume" else mount["source"]
            entry += ["--ro-bind" if mount.get("read_only") else "--bind", source, mount["target"]]
        return [*map(str, entry), "--chdir", service.get("working_dir", "/"), "--"]

    def _environment(self, service):
        image = dict(pair.split("=", 1) for pair in from_dockerfile("ENV").split()) if "build" in service else {}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        here = {"PATH": path, "PYTHONPATH": os.environ["PYTHONPATH"], "HOME": "/scratch", "TMPDIR": "/scratch"}
        return image | here | service.get("environment", {})


def stop(container):
    """As `docker stop` does. The process that we started is bubblewrap."""
    container.children()[0].terminate()
