"""What nodes run for self-play."""

import numpy as np

from fednode.core.contract import Context
from fednode.workloads.cfr import messages as m
from fednode.workloads.cfr import sampling
from fednode.workloads.cfr.compiling import compile_game
from fednode.workloads.cfr.sequence_form import Judge, normalised
from fednode.workloads.cfr.solver import Solver

__all__ = ["Solver", "average", "compile_tree", "judge", "sample"]


def compile_tree(args: m.CompileArgs, context: Context) -> m.Compiled:
    return m.Compiled(game=context.share(compile_game(args.game.make(context)), mapped=True))


def sample(args: m.SampleArgs, context: Context) -> m.Sampled:
    tree, training = sampling.tree_of(context.read(args.game)), args.training
    regrets, sums, baselines = args.regrets.copy(), np.zeros_like(args.regrets), args.baselines.copy()
    if training.algorithm == "external_sampling":
        sampling.external(tree, regrets, regrets, sums, args.iterations, args.seed)
    else:
        sampling.outcome(
            tree, regrets, regrets, sums, baselines, training.baseline, training.exploration, args.iterations, args.seed
        )
    return m.Sampled(regrets=regrets, sums=sums, baselines=baselines)


def average(args: m.JudgeArgs, context: Context) -> m.Strategy:
    return m.Strategy(probabilities=normalised(context.read(args.game)["sets"], args.sums))


def judge(args: m.JudgeArgs, context: Context) -> m.Judged:
    exact = context.cached((Judge, args.game), lambda: Judge(context.read(args.game)))
    strategy = average(args, context).probabilities
    return m.Judged(exploitability=exact.exploitability(strategy), game_value=exact.value(strategy, strategy))
