"""What a site tells of its data before a run: the names in it, and its totals."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from fednode.core.contract import Context
from fednode.core.lazy import AnyArray
from fednode.workloads.federation.data.files import TABLE_ENDINGS, DataFile
from fednode.workloads.federation.data.reading import Reading, Spelling, Vocabulary
from fednode.workloads.federation.messages import ChannelSums, Totals
from fednode.workloads.federation.sites.consent import refusal, site_of, state_of

if TYPE_CHECKING:
    from fednode.workloads.federation.data.readers.table import TableFile

log = logging.getLogger(__name__)


def permitted_reading(reading: Reading, context: Context) -> Reading:
    """The run's way of reading the data, within the site's policy."""
    site = site_of(context)
    policy = site.policy
    table = reading.table
    if (policy.columns is not None or policy.labels is not None) and not _has_table(context):
        raise refusal(context, "its policy lists columns or labels, but its data is not a table")
    reads_label = not (reading.task == "language_model" and table.text)
    if policy.labels is not None and reads_label and table.label not in policy.labels:
        raise refusal(context, f"its policy's labels are {', '.join(policy.labels)}, and not {table.label}")
    for column in filter(None, (*table.categorical, table.text)):
        if policy.columns is not None and column not in policy.columns:
            raise refusal(context, f"its policy's columns do not include {column}")
    if policy.require.epsilon:  # or each run could hold out other rows, until none was covered
        reading = reading.replace(seed=int(state_of(context).keyed("holdout")[:15], 16), holds_out_row_by_row=True)
    return reading.replace(offered=policy.columns)


def disclosed_names(file: DataFile, reading: Reading, context: Context) -> Vocabulary:
    """The file's vocabulary, without the names that too few rows hold."""
    policy = site_of(context).policy
    own = file.vocabulary
    if not (_has_table(context) or policy.min_count > 1):
        return Vocabulary(classes=own.classes, spelling=own.spelling)
    kept: dict[str | None, tuple[str, ...]] = {}
    for column, names, counts, rows in _counts(file, context):
        subject = column or (reading.table.label if _has_table(context) else "of labels")
        key, listed = ("columns", policy.columns) if column else ("labels", policy.labels)
        if 2 * np.count_nonzero(counts == 1) > rows and subject not in (listed or ()):
            raise refusal(
                context,
                f"the column {subject} looks like an identifier, since most of its values occur once. Leave it out "
                f"with training.table.ignore, or list it in the site's policy under {key}",
            )
        kept[column] = tuple(name for name, count in zip(names, counts, strict=True) if count >= policy.min_count)
        if column and not kept[column]:
            raise refusal(context, f"no value of the column {column} has the policy's min_count of rows")
        if len(kept[column]) < len(names):
            log.warning("withholding %d rare values of the column %s", len(names) - len(kept[column]), subject)

    classes = kept.get(None, ())
    if own.classes and not classes:
        raise refusal(context, "no class has the policy's min_count of rows")
    return Vocabulary(
        classes=classes,
        columns=tuple((column, kept.get(column, ())) for column, _ in own.columns),
        empty=own.empty,
        spelling=Spelling(  # sorted, since the order of appearance tells of the first rows
            classes=sorted(entry for entry in own.spelling.classes if entry[0] in classes),
            columns=own.spelling.columns,
            categories=sorted(entry for entry in own.spelling.categories if entry[1] in kept[entry[0]]),
        ),
    )


def check_sizes(sizes: Iterable[int], context: Context) -> None:
    """Of the training part, and of those that are held out."""
    least = site_of(context).policy.min_count
    if any(0 < size < least for size in sizes):
        raise refusal(context, f"its training or held-out part has fewer rows than the policy's min_count, {least}")


def without_rare_values(parts: Sequence[AnyArray], vocabulary: Vocabulary, context: Context) -> Sequence[AnyArray]:
    """A table's rows, to be summed. The sums of a column with up to three values tell how many rows hold each.

    So in such a column, a flag say, a value that too few rows hold is replaced by the commonest.
    """
    least = site_of(context).policy.min_count
    if least == 1 or not vocabulary.columns:
        return parts
    x = np.concatenate(parts)
    for column, (_, category) in zip(x.T, vocabulary.features, strict=True):
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if not category and 0 < len(values) <= 3:
            column[np.isin(column, values[counts < least])] = values[counts.argmax()]
    return np.split(x, np.cumsum([len(part) for part in parts])[:-1])


def disclosed_totals(totals: Totals, vocabulary: Vocabulary, reading: Reading, context: Context) -> Totals:
    least = site_of(context).policy.min_count
    if not (vocabulary.columns and totals.inputs):
        return totals
    rows = totals.test if reading.scaled_by == "test" else totals.train
    inputs = [
        (0.0, 0.0, 0.0) if category else without_small_counts(sums, rows, least)  # categories are not scaled
        for sums, (_, category) in zip(totals.inputs, vocabulary.features, strict=True)
    ]
    return totals.replace(inputs=tuple(inputs))


def without_small_counts(sums: ChannelSums, rows: int, least: int) -> ChannelSums:
    """A column with few values counts as empty, and one with few missing as full, with the same mean and deviation."""
    count, total, squares = sums
    if count < least:
        return 0.0, 0.0, 0.0
    if 0 < rows - count < least:
        return rows, total * rows / count, squares * rows / count
    return sums


def _has_table(context: Context) -> bool:
    data = site_of(context).data
    return isinstance(data, Path) and data.suffix.lower() in TABLE_ENDINGS


def _counts(file: DataFile, context: Context) -> Iterator[tuple[str | None, tuple[str, ...], np.ndarray, int]]:
    """For each column of words, and None for the classes: its names, the rows that hold each, and all rows."""
    own = file.vocabulary
    if _has_table(context):
        table = cast("TableFile", file)
        for column, names in (*own.columns, (None, own.classes)):
            if names:
                yield column, names, *table.row_counts(column, names)
    elif own.classes:
        arrays = file.arrays(own)
        labels = np.concatenate([np.asarray(arrays[name]) for name in ("y_train", "y_test") if name in arrays])
        yield None, own.classes, np.bincount(labels.reshape(-1), minlength=len(own.classes)), labels.size
