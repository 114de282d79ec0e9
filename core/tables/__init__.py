"""Tables as people save them.

`reading.read_table` gives a `table.Table`, whose cells come from a `source.Source`, one kind for each file format.
Those modules import pyarrow, which takes 30 MB, so import them only when there is a table to read.
"""

import re
import string
import unicodedata
from typing import Annotated

from pydantic import AfterValidator

from fednode.core.errors import InputError

INVISIBLE = "\0\u200b\ufeff"
_FULL_WIDTH = {chr(0xFEE0 + ord(letter)): letter for letter in f".{string.digits}{string.ascii_letters}"}
_PLAIN = str.maketrans({**dict.fromkeys(INVISIBLE), "\N{MINUS SIGN}": "-", **_FULL_WIDTH})


class NoHeader(InputError):
    """The table does not name the column that was asked for."""


def plain(cell: str) -> str:
    """Trimmed, with one spelling for accents, letters and the minus sign, and no marks that cannot be seen."""
    return unicodedata.normalize("NFC", cell).translate(_PLAIN).strip()


def column_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


Column = Annotated[str, AfterValidator(column_name)]


def as_text(cell: str) -> str:
    """For writing: a spreadsheet must not take a name for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def aligned(rows: list[list[str]]) -> str:
    """For a terminal: the first column flush left, and the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
