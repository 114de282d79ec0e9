"""The picture of a run's curves."""

from pathlib import Path

from fednode.coordinator import folder
from fednode.coordinator.steplog import read_rows
from fednode.core import files
from fednode.core.contract import Plan


def draw_curves(run: Path, plan: Plan) -> None:
    # Imported only now: it takes 0.5 s and 30 MB.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    curves: dict[str, list[tuple[int, float]]] = {name: [] for name in plan.headline}
    for row in read_rows(run):
        for name, points in curves.items():
            if row.get(name) is not None:
                points.append((row[plan.log_log.get(name, "step")], row[name]))
    figure = Figure(figsize=(4.2 * len(curves), 3.4), layout="constrained")
    for axes, (name, points) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        axes.plot(*zip(*points, strict=True), marker="." if len(points) < 50 else None)
        axes.set(xlabel=plan.log_log.get(name, plan.unit), title=name.replace("_", " "))
        if name in plan.log_log and any(value > 0 for _, value in points):
            axes.set(xscale="log", yscale="log")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.3)
    with files.replacing(run / folder.CURVES, sync=False) as file:
        figure.savefig(file, format="png", dpi=110)
