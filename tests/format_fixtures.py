"""Stores the projects of `stored_projects.py` as this version writes them. One that exists is never made again."""

import contextlib
import getpass
import json
import re
import shutil
import socket
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
import stored_runs
from stored_projects import PROJECTS

from fednode.coordinator.folder import LOCK

FOLDER = stored_runs.FIXTURES / f"release-{version('fednode')}"
PLACE = "/project"  # stands in the stored files for the folder in which they were made
NAMING_THE_PLACE = ("config.yaml", "run.json", "activity.json")


def make(name):
    if (FOLDER / name).exists():
        sys.exit(f"{FOLDER / name} exists, and a stored project is never made again")
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "made").resolve()
        made.mkdir()
        with contextlib.chdir(made):
            expected = PROJECTS[name]()
        _remove_leftovers(made)
        _remove_traces(made)
        stored = made.rename(made.with_name("stored"))
        if expected:
            _add_expected(stored, expected)
        shutil.copytree(stored, FOLDER / name)


def _remove_leftovers(project):
    for lock in list(project.rglob(LOCK)):
        lock.unlink()
    shutil.rmtree(project / "__pycache__", ignore_errors=True)


def _remove_traces(project):
    places = "|".join(re.escape(str(place)) for place in (project.parent, sys.prefix, Path.home(), Path.cwd()))
    names = "|".join(map(re.escape, (socket.gethostname(), getpass.getuser())))
    for file in filter(Path.is_file, project.rglob("*")):
        if file.name in NAMING_THE_PLACE:
            file.write_text(file.read_text().replace(str(project), PLACE))
        trace = re.search(f'{places}|"({names})["@:-]'.encode(), file.read_bytes())
        assert not trace, f"{file} holds {trace[0]}"


def _add_expected(project, expected):
    """What this version finds in a copy of the project, and how it goes on from there."""
    copy = shutil.copytree(project, project.with_name("copy"))
    with contextlib.chdir(copy), pytest.MonkeyPatch.context() as monkeypatch:
        stored_runs.sites_here(monkeypatch)
        found = {"evaluation": stored_runs.evaluation(), "predictions": stored_runs.predictions()}
        resumed = stored_runs.resumed(expected["longer"])
        found["metrics"] = resumed.metrics
        (project / stored_runs.CONTINUED).mkdir(parents=True)
        for name in resumed.record["checksums"]:
            shutil.copy(resumed.path / name, project / stored_runs.CONTINUED)
    (project / stored_runs.EXPECTED).write_text(json.dumps(expected | found, indent=1) + "\n")


if __name__ == "__main__":
    sys.path.append(str(stored_runs.FIXTURES))  # as in the tests
    for name in sys.argv[1:] or [name for name in PROJECTS if not (FOLDER / name).exists()]:
        make(name)
        print(f"made {FOLDER / name}")
