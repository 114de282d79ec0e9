"""Tables as people save them: any usual separator, blank rows, a title above the header."""

import csv
import io
import math
import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from fednode.core import documents
from fednode.core.errors import InputError

SEPARATORS = ",;\t|"
_WIDENED = f".{string.digits}{string.ascii_letters}".encode()  # those whose full-width forms are read as themselves
_MARKS = {0: None, 0x200B: None, 0xFEFF: None, 0x2212: "-"} | {0xFEE0 + code: chr(code) for code in _WIDENED}
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
HEADER_WITHIN = 50  # lines


class NoHeader(InputError):
    """No line names the column that was asked for."""


@dataclass(frozen=True)
class Row:
    place: str  # the file and line, for messages
    cells: dict[str, str]  # by column name, trimmed; empty cells are left out
    separator: str
    decimal_marks: Mapping[str, Set[str]]  # by column: those that some cell can only mean as that

    def number(self, column: str) -> float:
        text, doubtful = self.cells[column], ",." if self.separator == ";" else ","
        grouped = _GROUPED.fullmatch(text)
        if grouped and grouped[1] in doubtful and self.decimal_marks.get(column) != {grouped[1]}:
            raise InputError(f"{self.place}: {column} is {text}, where the mark may stand for thousands or decimals")
        try:
            value = float(text.replace(",", ".") if self.separator != "," else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.place}: {column} is {text!r:.40}, but should be a plain number")
        return value


def column_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def read_table(path: Path, known_column: str, max_bytes: int) -> tuple[list[str], list[Row]]:
    """The header and the rows. The header is the first line that has `known_column` and another."""
    lines = io.StringIO(_plain(documents.read_text(path, max_bytes)), newline=None).readlines()
    for start, line in enumerate(lines[:HEADER_WITHIN]):
        for separator in SEPARATORS:
            header = [column_name(cell) for cell in next(_cells(path, [line], separator), (0, []))[1]]
            names = [name for name in header if name]
            if known_column in names and len(names) > 1:
                if len(set(names)) < len(names):
                    raise InputError(f"{path}, line {start + 1}: a column is named twice")
                return names, _rows(path, lines, start + 1, header, separator)
    raise NoHeader(f"{path} has no header with the column {known_column} and at least one other")


def _plain(text: str) -> str:
    """One spelling for accents, letters and the minus sign, and none of the marks that cannot be seen."""
    return unicodedata.normalize("NFC", text).translate(_MARKS)


def _cells(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}") from None


def _rows(path: Path, lines: list[str], start: int, header: list[str], separator: str) -> list[Row]:
    rows, marks, first = [], defaultdict[str, set[str]](set), start + 1
    # The added empty line joins the last cell if a quote is still open.
    for read, cells in _cells(path, [*lines[start:], "\n"], separator):
        place, first = f"{path}, line {first}", start + read + 1
        if cells and start + read > len(lines):
            raise InputError(f"{place}: a quote is never closed")
        filled = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        if "" in filled or any(cells[len(header) :]):
            raise InputError(f"{place}: a cell stands under no column of the header; name that column, or delete it")
        if not all(column_name(cell) == name for name, cell in filled.items()):  # not empty, nor the header again
            rows.append(Row(place, filled, separator, marks))
        for name, cell in filled.items() if separator != "," else ():
            if (decimal := _DECIMAL.fullmatch(cell)) and not _GROUPED.fullmatch(cell):
                marks[name].add(decimal[1])
    return rows


def as_text(cell: str) -> str:
    """For writing: a spreadsheet must not take a name for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
