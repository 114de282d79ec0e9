"""The data that a site's node holds."""

import numpy as np

from fednode.core import arrays, seeds
from fednode.core.contract import Context, Site
from fednode.core.errors import ShareableInputError
from fednode.workloads.fl.data import layout
from fednode.workloads.fl.data.npz import read_npz
from fednode.workloads.fl.messages import Held, Totals


def held_arrays(held: Held, context: Context) -> arrays.Arrays:
    found, digest = _cached(held, context)
    if held.known and context.site and digest != held.known.digest:
        change = f"the data of {context.site.client} has changed since the run began"
        classes = max(found["y_train"].max(), found["y_test"].max()) + 1
        if found["x_train"].shape[1:] != held.known.shape or classes > held.known.classes:
            raise ShareableInputError(f"{change}, and no longer fits the model")
        context.inexact(change)
    return found


def held_totals(held: Held, context: Context) -> Totals:
    return layout.totals(*_cached(held, context))


def _cached(held: Held, context: Context) -> tuple[arrays.Arrays, str]:
    site = context.site
    assert site is not None, "only a node with private data is sent such a task"
    return context.cached((site, held.seed, held.holdout), lambda: _read(site, held))


def _read(site: Site, held: Held) -> tuple[arrays.Arrays, str]:
    source = f"the data of {site.client}"
    given = read_npz(site.data, source)
    if "x_test" in given or "y_test" in given:
        found = layout.standard(given, source)
    else:
        whole = layout.standard(given, source, splits=["train"])
        order = seeds.generator(held.seed, "holdout", site.client).permutation(len(whole["y_train"]))
        if len(order) < 2:
            raise ShareableInputError(f"{source} needs at least two samples, so that one can be held out")
        test, train = np.split(order, [min(max(1, round(held.holdout * len(order))), len(order) - 1)])
        parts = {"train": np.sort(train), "test": np.sort(test)}
        found = {f"{kind}_{split}": whole[f"{kind}_train"][part] for split, part in parts.items() for kind in "xy"}
    return found, arrays.digest(found)
