"""A shard of a full-width solver: the whole game, or the trunk with some of the parts."""

from typing import Self

import numpy as np

from fednode.core.contract import Context, Nothing
from fednode.workloads.cfr import messages as m
from fednode.workloads.cfr import sequence_form as form
from fednode.workloads.cfr.compiling import TRUNK
from fednode.workloads.cfr.strategy import normalised


class Solver:
    """Every shard keeps the trunk, and updates it alike from the values that the driver has summed."""

    def __init__(self, args: m.SolverArgs, context: Context) -> None:
        game, self._algorithm = context.read(args.game), form.ALGORITHMS.index(args.algorithm)
        in_trunk, parts = game["sets"][:, 4] == TRUNK, game["pairs"][:, 2]
        trunk = game["sets"][in_trunk]
        sets = np.concatenate([trunk, game["sets"][~in_trunk & (game["sets"][:, 4] % args.shards == args.index)]])
        ours = np.maximum(parts, 0) % args.shards == args.index  # the first shard counts the trunk's own endings

        # Its own numbering, with the trunk first, so that its memory follows its share of the game.
        self._sequences = np.concatenate([[0, 1], form.sequences_of(sets[:, 1:3])])
        self._trunk_size, local = 2 + int((trunk[:, 2] - trunk[:, 1]).sum()), np.zeros(game["sets"][-1, 2], np.int32)
        local[self._sequences] = np.arange(len(self._sequences))
        sets[:, 1:4] = np.column_stack([local[sets[:, 1]], local[sets[:, 2] - 1] + 1, local[sets[:, 3]]])
        sides = [form.side_of(sets, local[game["pairs"][ours, :2]], game["worth"][ours], player) for player in (0, 1)]
        self._sets, self._matrices = zip(*sides, strict=True)
        self._trunk_sets = [int((trunk[:, 0] == player).sum()) for player in (0, 1)]

        self._tables = np.zeros((5, len(self._sequences)))
        self._tables[form.POLICY], self._tables[form.REACH] = normalised(sets, self._tables[form.SUM]), 1
        for own in self._sets:
            form.realise(own, self._tables)

    @classmethod
    def create(cls, args: m.SolverArgs, context: Context) -> Self:
        return cls(args, context)

    @classmethod
    def restore(cls, args: m.SolverArgs, snapshot: m.Values, context: Context) -> Self:
        solver = cls(args, context)
        solver._tables[: form.VALUE] = snapshot.values
        return solver

    def snapshot(self, context: Context) -> m.Values:
        return m.Values(values=self._tables[: form.VALUE])

    def iterate(self, args: m.Iterations, context: Context) -> m.Sums:
        """For a game that is not split."""
        form.iterate(self._sets, self._matrices, self._tables, self._algorithm, args.done, args.count)
        return self.sums(Nothing(), context)

    def turn(self, args: m.Turn, context: Context) -> m.Values:
        """End one pass in the trunk, then take the next as far as the trunk, and give the values there."""
        tables = self._tables
        if args.trunk_values is not None:
            t, player = divmod(args.passes - 1, 2)
            tables[form.VALUE, : self._trunk_size] = args.trunk_values
            form.update(self._sets[player][: self._trunk_sets[player]], tables, self._algorithm, t + 1)
            form.realise(self._sets[player], tables)
        if args.go_on:
            t, player = divmod(args.passes, 2)
            tables[form.VALUE, : self._trunk_size] = 0
            form.gather(self._matrices[player], tables)
            form.update(self._sets[player][self._trunk_sets[player] :], tables, self._algorithm, t + 1)
        return m.Values(values=tables[form.VALUE, : self._trunk_size])

    def sums(self, args: Nothing, context: Context) -> m.Sums:
        return m.Sums(sequences=self._sequences.astype(np.int32), values=self._tables[form.SUM])
