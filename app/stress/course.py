"""A stress test from start to end: the stages, then the last that held twice more, without faults and with."""

import filecmp
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fednode.coordinator import folder, steplog
from fednode.coordinator.status import Status
from fednode.core.errors import InputError
from fednode.stress import faults
from fednode.stress.findings import Check, Findings
from fednode.stress.stages import Stage
from fednode.stress.trial import Limits, Trial, attempt

log = logging.getLogger(__name__)

# Of the time that is left when each begins, if faults are to follow.
STAGES_SHARE = 0.4
CALM_SHARE = 0.35


@dataclass(frozen=True)
class Course:
    stages: Sequence[Stage]
    out: Path
    seconds: float
    stage_seconds: float
    memory: int  # bytes
    kills: int
    freezes: int
    seed: int


def follow(course: Course, findings: Findings, show: Callable[[Status], None]) -> None:
    """Adds to `findings` as it goes, so that they can be watched, and survive Ctrl-C."""
    deadline = time.monotonic() + course.seconds

    def within(share: float) -> Limits:
        now = time.monotonic()
        return Limits(now + share * (deadline - now), course.memory)

    def run(trial: Trial, stage: Stage, limits: Limits, dealer: faults.Faults | None = None) -> None:
        log.info("%s: %s", trial.name, trial.label)
        try:
            attempt(trial, stage, course.out, limits, show, dealer)
        except InputError:
            if trial is findings.stages[0] and not trial.steps:
                raise
        log.info("  %s", _outcome(trial))

    share = STAGES_SHARE if findings.planned_faults else 1
    affordable = share * course.seconds / len(course.stages) / 3  # the rest is for start-up and the last step
    limits = replace(within(share), seconds=min(course.stage_seconds, affordable))
    for number, stage in enumerate(course.stages, 1):
        findings.stages.append(Trial(f"stage-{number}", stage.label))
        run(findings.stages[-1], stage, limits)
        if not findings.stages[-1].held:
            break
    if not (findings.planned_faults and findings.held):
        return

    stage, calm = course.stages[len(findings.held) - 1], findings.held[-1]
    findings.calm = calm = calm if calm.end == "finished" else Trial("undisturbed", stage.label)
    if calm.end == "running":
        run(calm, stage, within(CALM_SHARE))
    if calm.end not in ("finished", "out of time") or not calm.steps:
        return

    planned = faults.schedule(course.seed, course.kills, course.freezes, calm.steps)
    dealer = faults.Faults(planned, max(1, calm.totals.get("tasks", 0) / calm.steps))
    findings.disturbed, findings.faults = Trial("disturbed", stage.label), dealer.dealt
    run(findings.disturbed, stage, within(1) if calm.held else replace(within(1), steps=calm.steps), dealer)
    findings.match = compare(course.out, calm, findings.disturbed)


def compare(out: Path, calm: Trial, disturbed: Trial) -> Check:
    """Every figure and digest of every step, and the result if the runs got that far."""
    first, second, agreed = out / calm.name, out / disturbed.name, 0
    for expected, found in zip(steplog.read_rows(first), steplog.read_rows(second), strict=False):
        for name in sorted((expected.keys() | found.keys()) - {"elapsed"}):
            if expected.get(name) != found.get(name):
                return Check(False, f"the result differs from an undisturbed run's: {name}, from step {found['step']}")
        agreed += 1
    if agreed < calm.steps or (calm.held and disturbed.end != "finished"):
        return Check(False, f"the disturbed run ended early ({disturbed.end}); {agreed} of {calm.steps} steps agree")
    if not calm.held:
        return Check(True, f"the same digests as an undisturbed run, in the {agreed} steps that there was time for")
    if not filecmp.cmp(first / folder.RESULT, second / folder.RESULT, shallow=False):
        return Check(False, f"every step agrees with an undisturbed run, but {folder.RESULT} differs")
    return Check(True, f"the same bytes as an undisturbed run, in all {agreed} steps and in {folder.RESULT}")


def _outcome(trial: Trial) -> str:
    if not trial.held:
        return f"{trial.end}: {trial.problem}"
    speed = f"{trial.throughput:,.0f} {trial.unit}/s"
    return f"{trial.steps} steps, {speed}, {trial.peak_memory / 1e6:,.0f} MB"
