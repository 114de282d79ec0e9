"""A selector: the clients with the most loss to shed for each second that they take, with a turn for the rest."""

import numpy as np


def select(pool, patience=8):
    seconds = pool.durations.sum(0)
    promise = pool.losses * np.sqrt(pool.sizes) / seconds  # NaN for an untried client, which ranks first
    waited = pool.round - pool.last_rounds
    return pool.best(promise * (1 + waited / patience))
