"""A comparison's table: the mean and the sample deviation over seeds, for the terminal and in three file formats."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from fednode.core.errors import InputError
from fednode.core.meanings import SHARE, Meaning, meaning_of, plain_number
from fednode.core.tables import as_text
from fednode.studies.groups import Comparison, Rows

COSTS = ("virtual_time", "total_bytes")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", **{mark: "\\" + mark for mark in "&%$#_{}"}}


@dataclass(frozen=True)
class Row:
    label: str
    seeds: int
    values: dict[str, list[float]]  # of each figure, among the seeds
    meanings: dict[str, Meaning]


@dataclass(frozen=True)
class Table:
    figures: list[str]
    rows: list[Row]

    def text(self, width: int) -> str:
        """Columns that do not fit `width` go into further blocks below, each of which repeats the labels."""
        labels, *columns = zip(*self._cells(), strict=True)
        margin = [label.ljust(max(map(len, labels))) for label in labels]
        blocks = [margin]
        for column in columns:
            cells = [cell.rjust(2 + max(map(len, column))) for cell in column]
            if blocks[-1] != margin and len(blocks[-1][0] + cells[0]) > width:
                blocks.append(margin)
            blocks[-1] = [line + cell for line, cell in zip(blocks[-1], cells, strict=True)]
        return "\n\n".join("\n".join(lines) for lines in blocks) + "\n"

    def markdown(self) -> str:
        header, *rows = ([re.sub(r"[\\|<>`*\[\]&]", r"\\\g<0>", cell) for cell in row] for row in self._cells())
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))

    def latex(self) -> str:
        header, *rows = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in self._cells()
        )
        opening = rf"\begin{{tabular}}{{l{'r' * (1 + len(self.figures))}}}"
        return "\n".join([opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(
            ["setting", "seeds", *(f"{name}_{part}" for name in self.figures for part in ("mean", "std", "n"))]
        )
        for row in self.rows:
            cells: list[object] = [as_text(row.label), row.seeds]
            for values in row.values.values():
                cells.append(fmean(values) if values else "")
                cells.append(stdev(values) if len(values) > 1 else "")
                cells.append(len(values))
            writer.writerow(cells)
        return text.getvalue()

    def _cells(self) -> Iterable[list[str]]:
        yield ["setting", "seeds", *(name.replace("_", " ") for name in self.figures)]
        for row in self.rows:
            summaries = (
                _summary(values, row.seeds, meaning_of(name, row.meanings)) for name, values in row.values.items()
            )
            yield [" ".join(row.label.split()), str(row.seeds), *summaries]


def _summary(values: Sequence[float], seeds: int, meaning: Meaning) -> str:
    if not values:
        return "-"
    mean = fmean(values)
    if len(values) == 1:
        text = meaning.written(mean)
    elif meaning.unit == SHARE:
        text = f"{meaning.written(mean)} ± {meaning.written(stdev(values))}"
    else:
        deviation = float(f"{stdev(values):.2g}")
        text = f"{plain_number(mean)} ± {meaning.written(deviation)}"
    if len(values) < seeds:
        text += f" ({len(values)} of {seeds})"
    return text


def table_of(comparison: Comparison, target: float | None) -> Table:
    found = [[_figures(rows, comparison, target) for rows in group.runs] for group in comparison.groups]
    names = list(dict.fromkeys(name for runs in found for figures in runs for name in figures))
    rows = []
    for group, runs in zip(comparison.groups, found, strict=True):
        columns = {}
        for name in names:
            values = [figures.get(name) for figures in runs]
            columns[name] = [value for value in values if value is not None]
        rows.append(Row(group.label, len(runs), columns, group.meanings))
    return Table(names, rows)


def _figures(rows: Rows, comparison: Comparison, target: float | None) -> dict[str, float | None]:
    last = rows[-1]
    scored = [row for row in rows if row.get("test_accuracy") is not None]
    tested = [name for name in last if name.startswith(("test_", "client_"))]
    figures = {name: last[name] for name in (*comparison.headline, *tested, *COSTS) if name in last}
    if scored:
        figures["best_accuracy"] = max(row["test_accuracy"] for row in scored)
    if target is not None:
        if not scored:
            raise InputError("--target is an accuracy, and one of these runs has no test_accuracy")
        first = next((row for row in scored if row["test_accuracy"] >= target), {})
        costs = {f"{comparison.unit}s": "step", "time": "virtual_time", "bytes": "total_bytes"}
        figures |= {f"{name}_to_target": first.get(cost) for name, cost in costs.items()}
    return figures
