"""Runs what the manual shows. docs/development.md gives the meaning of each kind of code block."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import surface
from markdown_it import MarkdownIt
from surface import ROOT

from fednode.core import documents
from fednode.core.loading import load_config

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PATIENCE = 600  # seconds for a page

FEDNODE = """#!/bin/bash
set -f
case $1 in run | sweep | coordinator | stress) exec python -m fednode "$@" $SHORTENED ;; esac
exec python -m fednode "$@"
"""


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    marks: dict[str, str]
    text: str

    @property
    def runs(self):
        return self.language in ("sh", "python") and not {"title", "not-run"} & self.marks.keys()

    def as_bash(self):
        quoted = shlex.quote(self.text)
        if path := self.marks.get("title"):
            return f"mkdir -p {Path(path).parent}; printf %s {quoted} >{path}"
        if not self.runs:
            return ""
        body = self.text if self.language == "sh" else f"printf %s {quoted} >block.py; python block.py"
        return f"echo '== line {self.line}'; export SHORTENED={shlex.quote(self.marks.get('shortened', ''))}\n{body}"


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    for token in tokens(page):
        if token.type == "fence":
            language, *marks = shlex.split(token.info) or [""]
            yield Block(token.map[0] + 1, language, dict(mark.partition("=")[::2] for mark in marks), token.content)


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrs.get("href") or child.attrs.get("src"))]


def anchors(page):
    found = tokens(page)
    titles = (found[place + 1].content for place, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each(PAGES)
def test_each_block_says_what_it_is_and_each_config_loads(page):
    for block in blocks(page):
        where = f"{page.name}, line {block.line}"
        assert block.language in ("sh", "python", "yaml", "text") or "title" in block.marks, where
        assert block.marks.keys() <= {"title", "not-run", "shortened"}, where
        if block.language == "yaml" and not block.marks:
            load_config(documents.parse(block.text, where))


@each(PAGES)
def test_commands_and_flags_exist_even_where_they_are_not_run(page):
    commands = dict(surface.commands())
    shown = "".join(block.text for block in blocks(page) if block.language == "sh").replace("\\\n", "")
    for line in re.findall(r"(?:^|\$\()(?:\.venv/bin/)?(fednode [^#&|)\n]*)", shown, re.M):
        words = line.split()
        command = commands[max((path for path in commands if f"{line} ".startswith(f"{path} ")), key=len)]
        known = {"--help", *(name for one in command.params for name in one.opts)}
        assert not hasattr(command, "commands") or words[-1] in known, line
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


@pytest.mark.slow
@each([page for page in PAGES if any(block.runs for block in blocks(page))])
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    folder, tools, log = tmp_path / "page", tmp_path / "bin", tmp_path / "log"
    for name in ("configs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    tools.mkdir()
    (tools / "fednode").write_text(FEDNODE)
    (tools / "fednode").chmod(0o755)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]]),
        # What a page installs lands beside it, and needs no index. To pip, 0 here turns the isolation off.
        **dict.fromkeys(("PYTHONPATH", "PIP_TARGET"), str(tmp_path / "site")),
        **{"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"},
    }
    command = ["bash", "-e", "-o", "pipefail", "-c", "\n".join(block.as_bash() for block in blocks(page))]
    with log.open("wb") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        shell = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **streams)
    with suppress(subprocess.TimeoutExpired):
        shell.wait(PATIENCE)
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    assert shell.wait() == 0, log.read_text()[-6000:]
