"""Writing a comparison: its table, and the main figure against each cost."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fednode.core import files
from fednode.core.errors import InputError
from fednode.core.meanings import Meaning, meaning_of
from fednode.studies.groups import Comparison, gather
from fednode.studies.tables import table_of

AXES = {
    "virtual_time": "virtual seconds",
    "total_bytes": "bytes, down and up",
    "env_steps": "environment steps",
    "iteration": "iteration",
}
LINES = ("-", "--", ":", "-.")  # for each round of the ten colours


def compare(paths: Sequence[Path], out: Path, target: float | None = None) -> str:
    """Returns the table as text for the terminal."""
    comparison = gather(paths)
    table = table_of(comparison, target)
    try:
        out.mkdir(parents=True, exist_ok=True)
        for ending, text in {"md": table.markdown(), "csv": table.csv(), "tex": table.latex()}.items():
            files.write(out / f"table.{ending}", text.encode())
        for axis, label in {"step": comparison.unit, **AXES}.items():
            if any(axis in rows[-1] for group in comparison.groups for rows in group.runs):
                with files.replacing(out / f"by_{comparison.unit if axis == 'step' else axis}.png") as file:
                    _plot(comparison, axis, label, target).savefig(file, format="png", dpi=130)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    return table.text(shutil.get_terminal_size().columns)


def _plot(comparison: Comparison, axis: str, label: str, target: float | None) -> Figure:
    """The mean over seeds and a band of one deviation, for as far as every seed reaches."""
    figure = Figure(figsize=(7, 4.2 + 0.2 * min(len(comparison.groups), 40)), layout="constrained")
    axes = figure.subplots()
    name = comparison.headline[0]
    units = {meaning_of(name, group.meanings).unit for group in comparison.groups}
    meaning = Meaning("", units.pop() if len(units) == 1 else "")
    for index, group in enumerate(comparison.groups):
        curves = [
            np.array([(row[axis], row[name]) for row in rows if None not in (row.get(axis), row.get(name))])
            for rows in group.runs
        ]
        curves = [curve for curve in curves if len(curve)]
        if not curves:
            continue
        low = max(curve[0, 0] for curve in curves)
        high = min(curve[-1, 0] for curve in curves)
        xs = np.unique(np.concatenate(curves)[:, 0].clip(min(low, high), max(low, high)))
        values = meaning.scale * np.array([np.interp(xs, *curve.T) for curve in curves])
        mean = values.mean(0)
        spread = values.std(0, ddof=1 if len(curves) > 1 else 0)
        colour = f"C{index % 10}"
        line = LINES[index // 10 % len(LINES)]
        marker = "o" if len(xs) < 3 else ""
        title = " " + group.label.replace("$", r"\$")[:110]  # a legend would skip one that starts with _
        axes.plot(xs, mean, label=title, color=colour, linestyle=line, marker=marker)
        axes.fill_between(xs, mean - spread, mean + spread, color=colour, alpha=0.15, linewidth=0)
    if target is not None:
        axes.axhline(meaning.scale * target, color="grey", linewidth=0.8, linestyle="--", label=" target")
    if axis == "total_bytes":
        axes.xaxis.set_major_formatter(EngFormatter("B"))
    if name.startswith("exploitability"):
        axes.set(xscale="log", yscale="log")
    axes.set(xlabel=label, ylabel=meaning.title(name))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", fontsize="small", frameon=False)
    return figure
