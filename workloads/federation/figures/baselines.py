"""The table of every model at every site."""

import csv
import io
import logging
from collections.abc import Mapping

from fednode.core.contract import Fleet, Metrics
from fednode.core.finished import BASELINES
from fednode.core.meanings import meaning_of
from fednode.core.tables import aligned, as_text
from fednode.workloads.federation.figures.meanings import TESTS

log = logging.getLogger(__name__)

FEDERATED = "federated"
POOLED = "all sites"
MOST_CLIENTS = 50  # the table grows with the square of their number
MOST_SHOWN = 10  # sites, in the log


def alone(site: str) -> str:
    return f"{site} alone"


def write_table(table: Mapping[str, Mapping[str, Metrics]], headline: str, fleet: Fleet) -> None:
    """`table` has figures by model, and then by the site that tested it. From a driver's `finish`."""
    names = list(dict.fromkeys(name for by_site in table.values() for figures in by_site.values() for name in figures))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["model", "site", *names])
    for model, by_site in table.items():
        for site, figures in by_site.items():
            writer.writerow([as_text(model), as_text(site), *(figures.get(name, "") for name in names)])
    fleet.write(BASELINES, text.getvalue())
    if names:
        shown = headline if headline in names else names[0]
        words = shown.replace("_", " ")
        log.info("%s of each model at each site; %s has all figures:\n%s", words, BASELINES, _summary(table, shown))


def _summary(table: Mapping[str, Mapping[str, Metrics]], name: str) -> str:
    sites = [*[site for site in table[FEDERATED] if site != POOLED][:MOST_SHOWN], POOLED]
    meaning = meaning_of(name, TESTS)
    rows = [["", *sites]]
    for model, by_site in list(table.items())[: MOST_SHOWN + 1]:
        values = [by_site.get(site, {}).get(name) for site in sites]
        rows.append([model, *("" if value is None else meaning.written(value) for value in values)])
    return aligned(rows)
