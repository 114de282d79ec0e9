"""A data set in a table. Columns are taken in the order of their names, and letter case never matters."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fednode.core.arrays import Arrays
from fednode.core.errors import InputError, ShareableInputError, suggest
from fednode.core.tables import NoHeader, plain
from fednode.core.tables.reading import read_table
from fednode.core.tables.table import Table
from fednode.workloads.federation.data.labels import MAX_CLASSES
from fednode.workloads.federation.data.limits import refuse_past_memory
from fednode.workloads.federation.data.readers import text
from fednode.workloads.federation.data.reading import MAX_DIGITS, ColumnError, Reading, Spelling, Vocabulary, in_order

log = logging.getLogger(__name__)

MAX_CATEGORIES = 100
MISSING = ("", "na", "n/a", "nan", "null", "#n/a", "?", "-")
FILL_OR_DELETE = "fill it in, or delete the row"  # for the columns that fill_missing does not cover
NO_WORD = -1  # the code of a missing value
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d|.*\d{4}")  # also amounts with a sign or unit, and dates
_WHOLE = re.compile(rf"([+-]?\d{{1,{MAX_DIGITS}}})([.,]0{{1,2}})?")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+")


def _word(cell: str) -> str:
    """Empty for a missing value. 1, 01 and 1.0 are one name."""
    word = " ".join(plain(cell).casefold().split()).removesuffix(".")
    if word in MISSING:
        return ""
    whole = _WHOLE.fullmatch(word)
    return str(int(whole[1])) if whole else word


def _is_missing(cell: str) -> bool:
    return not _word(cell)


@dataclass(frozen=True)
class _Words:
    """A column of classes, categories or clients."""

    spellings: dict[str, str]  # each word as it was first written, in order of appearance
    codes: np.ndarray  # [rows]: the word's place in `spellings`, or NO_WORD

    def places_in(self, names: Sequence[str]) -> np.ndarray:
        """[rows]: the word's place in `names`, or NO_WORD."""
        places = {name: place for place, name in enumerate(names)}
        by_code = [places.get(word, NO_WORD) for word in self.spellings]
        return np.array([*by_code, NO_WORD], np.int32)[self.codes]


class TableFile:
    """Holds each column as numbers, codes or tokens, and none of the file's text."""

    vocabulary: Vocabulary
    _labels: np.ndarray | _Words

    def __init__(self, path: Path, source: str, reading: Reading, tokenizer: Arrays | None = None) -> None:
        self._source = source
        self._settings = reading.table
        self._only_test_rows = reading.only_test_rows
        self._offered = reading.offered
        self._allows_missing = reading.allows_missing
        self._documents: Arrays = {}
        if reading.table.text:
            self._read_text(path, reading, text.Tokenizer(tokenizer))
        else:
            self._read(path, reading.regression)
        if self._clients:
            spellings = self._clients.spellings
            self.vocabulary = self.vocabulary.replace(clients=tuple(spellings[name] for name in in_order(spellings)))
        pa.default_memory_pool().release_unused()

    def arrays(self, vocabulary: Vocabulary) -> Arrays:
        refuse_past_memory(4 * len(self._is_test) * len(vocabulary.features), self._source)
        per_row = {
            "y": self._labels.places_in(vocabulary.classes) if isinstance(self._labels, _Words) else self._labels
        }
        if self._clients:
            per_row["client"] = self._clients.places_in(in_order(self._clients.spellings))
        splits = {"train": ~self._is_test}
        if self._settings.split and self._only_test_rows:
            if not self._is_test.any():
                raise ShareableInputError(f"{self._source} has no row whose {self._settings.split} is test")
            splits["train"] = self._is_test
        elif self._settings.split:
            splits["test"] = self._is_test
        arrays = dict(self._documents)
        for split, rows in splits.items():
            arrays[f"x_{split}"] = np.flatnonzero(rows) if self._documents else _samples(self._inputs, rows, vocabulary)
            arrays |= {f"{kind}_{split}": values[rows] for kind, values in per_row.items()}
        return arrays

    def row_counts(self, column: str | None, names: Sequence[str]) -> tuple[np.ndarray, int]:
        """How many rows hold each of these words, and the number of all rows. The column None has the classes."""
        words = self._labels if column is None else self._inputs[column]
        assert isinstance(words, _Words)
        places = words.places_in(names)
        return np.bincount(places[places != NO_WORD], minlength=len(names)), len(places)

    def _read(self, path: Path, regression: bool) -> None:
        settings = self._settings
        roles = [name for name in (settings.label, settings.client, settings.split) if name]
        try:
            table = read_table(path, settings.label, skip=set(settings.ignore) - set(roles))
        except NoHeader:
            raise ShareableInputError(
                f"{self._source} has no header with the column {settings.label}; "
                "training.table.label names the one to predict"
            ) from None
        if self._only_test_rows:
            roles = [name for name in roles if name in table.header]
        inputs = self._input_names(table, roles)
        refuse_past_memory(4 * table.rows * (len(inputs) + len(roles)), self._source)

        self._labels = _targets(table, settings.label) if regression else _classes(table, settings.label)
        self._read_clients_and_split(table)
        self._inputs = {name: self._input(table, name) for name in inputs}

        classes = self._labels.spellings if isinstance(self._labels, _Words) else {}
        words = {name: column.spellings for name, column in self._inputs.items() if isinstance(column, _Words)}
        self.vocabulary = Vocabulary(
            classes=in_order(classes),
            columns=tuple((name, in_order(words.get(name, ()))) for name in inputs),
            empty=tuple(name for name in words if not words[name]),
            spelling=Spelling(
                classes=tuple(classes.items()),
                columns=tuple((name, table.header[name]) for name in inputs),
                categories=tuple((name, word, spelled) for name in words for word, spelled in words[name].items()),
            ),
        )

    def _read_text(self, path: Path, reading: Reading, tokenizer: text.Tokenizer) -> None:
        """A sample is a document's number, which `text.windows` later turns into its tokens."""
        settings = self._settings
        assert settings.text is not None
        table = read_texts(path, settings.text, self._source)
        has_labels = reading.task != "language_model"
        needed = [settings.label] if has_labels else []
        if not self._only_test_rows:
            needed += [name for name in (settings.client, settings.split) if name]
        self._require(table, needed)
        self._read_clients_and_split(table)
        self._labels = np.zeros(table.rows, np.int32)
        self.vocabulary = Vocabulary()
        if has_labels:
            self._labels = _classes(table, settings.label)
            classes = self._labels.spellings
            self.vocabulary = Vocabulary(classes=in_order(classes), spelling=Spelling(classes=tuple(classes.items())))
        refuse_past_memory(text.BYTES_PER_BYTE * path.stat().st_size, self._source)
        self._documents = text.documents(
            texts_in(table, settings.text, may_be_blank=not has_labels), tokenizer, reading
        )

    def _read_clients_and_split(self, table: Table) -> None:
        """Other data to test on may lack both columns."""
        absent = [role for role in ("client", "split") if getattr(self._settings, role) not in table.header]
        settings = self._settings = self._settings.model_copy(update=dict.fromkeys(absent))
        self._clients = _complete_words(table, settings.client) if settings.client else None
        self._is_test = _test_rows(table, settings.split) if settings.split else np.zeros(table.rows, bool)

    def _require(self, table: Table, columns: Sequence[str]) -> None:
        for name in columns:
            if name not in table.header:
                known = [other for other in table.header if self._offered is None or other in self._offered]
                raise ShareableInputError(f"{self._source} has no column {name}; {suggest(name, known)}")

    def _input_names(self, table: Table, roles: list[str]) -> list[str]:
        settings = self._settings
        self._require(table, [*roles, *settings.categorical])
        for name in settings.ignore:
            if name not in table.header:  # one site may lack what another must leave out
                log.warning("%s has no column %s to ignore; %s", self._source, name, suggest(name, table.header))
        inputs = sorted(table.header.keys() - {*roles, *settings.ignore})
        if self._offered is not None:
            inputs = [name for name in inputs if name in self._offered]
            for name in sorted(set(self._offered) - table.header.keys()):
                log.warning(
                    "the policy lists the column %s, which the table lacks; %s", name, suggest(name, table.header)
                )
        if not inputs or not table.rows:
            raise ShareableInputError(f"{self._source} has no rows, or no column to learn from")
        if "unnamed:_0" in inputs:
            log.warning("%s: the input Unnamed: 0 looks like an index; list it in training.table.ignore", self._source)
        return inputs

    def _input(self, table: Table, name: str) -> np.ndarray | _Words:
        column: np.ndarray | _Words
        if name not in self._settings.categorical and _holds_numbers(table, name):
            try:
                column = table.numbers(name, _is_missing, np.float32)
            except InputError as error:
                advice = "or list the column in training.table.categorical or .ignore"
                raise ColumnError(name, f"{error}; {advice}") from None
            missing = np.isnan(column)
        else:
            too_many = f"the column {name} has more than {MAX_CATEGORIES} categories; list it in training.table.ignore"
            column = _words(table, name, MAX_CATEGORIES, too_many)
            missing = column.codes == NO_WORD
        if not self._allows_missing:
            _refuse_rows(table, missing, f"{name} is missing; fill it in, or set training.table.fill_missing")
        return column


def known_inputs(table: Table, vocabulary: Vocabulary, fill_missing: bool) -> np.ndarray:
    """[rows, features], for a model that is trained already. The table has each of its columns."""
    inputs: dict[str, np.ndarray | _Words] = {}
    for name, categories in vocabulary.columns:
        if categories:
            words = inputs[name] = _words(table, name)
            missing = words.codes == NO_WORD
            unknown = (words.places_in(categories) == NO_WORD) & ~missing
            if unknown.any():
                word, spelled = list(words.spellings.items())[words.codes[unknown.argmax()]]
                problem = f"{name} is {spelled!r:.40}, which the training data never had; {suggest(word, categories)}"
                _refuse_rows(table, unknown, problem)
        else:
            numbers = inputs[name] = table.numbers(name, _is_missing, np.float32)
            _refuse_rows(table, np.isinf(numbers), f"{name} is too large for float32")
            missing = np.isnan(numbers)
        if not fill_missing:
            _refuse_rows(table, missing, f"{name} is missing, and the model was trained without fill_missing")
    return _samples(inputs, np.ones(table.rows, bool), vocabulary)


def _samples(inputs: Mapping[str, np.ndarray | _Words], rows: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """[chosen rows, features]. A missing number is NaN, and a missing word is none of its categories."""
    x = np.zeros((np.count_nonzero(rows), len(vocabulary.features)), np.float32)
    start = 0
    for name, categories in vocabulary.columns:
        column = inputs[name]
        if not isinstance(column, _Words):
            x[:, start] = column[rows]
        elif categories:
            places = column.places_in(categories)[rows]
            x[np.arange(len(x)), start + np.maximum(places, 0)] = places != NO_WORD
        else:  # empty here, and numbers at any other site
            x[:, start] = np.nan
        start += max(1, len(categories))
    return x


def read_texts(path: Path, column: str, source: str) -> Table:
    try:
        table = read_table(path, column, min_columns=1)
    except NoHeader:
        raise ShareableInputError(f"{source} has no column {column}, which training.table.text names") from None
    if not table.rows:
        raise ShareableInputError(f"{source} has no rows")
    return table


def texts_in(table: Table, column: str, may_be_blank: bool) -> Iterator[str]:
    """Each as it stands: in a text, even NA is a word."""
    for row, cell in enumerate(table.text(column)):
        if cell.strip():
            yield cell
        elif may_be_blank:
            yield ""
        else:
            raise InputError(f"{table.place(row)}: {column} is missing; {FILL_OR_DELETE}")


def _holds_numbers(table: Table, column: str) -> bool:
    """One value that looks like a number makes it so, and then no typo passes for a category."""
    words = set()
    for word in map(_word, table.distinct(column)):
        if _LIKE_A_NUMBER.match(word):
            return True
        words.add(word)
        if len(words) > MAX_CATEGORIES + 1:  # refused either way
            break
    return False


def _words(table: Table, column: str, limit: int | None = None, too_many: str = "") -> _Words:
    spellings: dict[str, str] = {}
    codes = {"": NO_WORD}

    def code(cell: str) -> int:
        word = _word(cell)
        if word not in codes:
            if len(spellings) == limit:
                raise ShareableInputError(too_many)
            codes[word] = len(spellings)
            spellings[word] = cell.strip()
        return codes[word]

    return _Words(spellings, table.codes(column, code))


def _complete_words(table: Table, column: str, limit: int | None = None, too_many: str = "") -> _Words:
    words = _words(table, column, limit, too_many)
    _refuse_rows(table, words.codes == NO_WORD, f"{column} is missing; {FILL_OR_DELETE}")
    return words


def _targets(table: Table, column: str) -> np.ndarray:
    targets = table.numbers(column, _is_missing)
    _refuse_rows(table, np.isnan(targets), f"{column} is missing; {FILL_OR_DELETE}")
    return targets


def _classes(table: Table, column: str) -> _Words:
    advice = "to predict a number, set training.task: regression"
    words = _complete_words(table, column, MAX_CLASSES, f"{column} has more than {MAX_CLASSES:,} classes; {advice}")
    is_fraction = np.array([bool(_FRACTION.fullmatch(word)) for word in words.spellings])
    _refuse_rows(table, is_fraction[words.codes], f"{column} is not a class; {advice}")
    return words


def _test_rows(table: Table, column: str) -> np.ndarray:
    places = _complete_words(table, column).places_in(("train", "test"))
    _refuse_rows(table, places == NO_WORD, f"{column} should be train or test")
    return places == 1


def _refuse_rows(table: Table, wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        raise InputError(f"{table.place(int(wrong.argmax()))}: {problem}")
