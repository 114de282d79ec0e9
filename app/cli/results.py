"""The commands that use a finished run."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fednode.cli import figures, flags
from fednode.cli.groups import grouped
from fednode.core.errors import InputError
from fednode.core.meanings import recorded_meanings

log = logging.getLogger(__name__)

Best = Annotated[
    bool, Option("--best", help="Not the latest model, but the best: by validation loss, or by return in rl.")
]
Settings = Annotated[list[str] | None, Argument(metavar="KEY=VALUE", help="Edits of evaluation, seed and module_path.")]
Episodes = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        max=10**6,
        help="rl: episodes. muzero: games against each opponent. Both default to evaluation.episodes. "
        "cfr: games or hands to deal, in place of an exact value.",
    ),
]
Against = Annotated[
    Path | None,
    Option(
        metavar="RUN",
        help="cfr, muzero: the opponent. Default: uniform play; in Hold'em, three simple players; "
        "in muzero, the random and the heuristic player.",
    ),
]


@grouped
def evaluate(
    run: flags.RunFolder,
    overrides: Settings = None,
    episodes: Episodes = None,
    against: Against = None,
    gif: Annotated[Path | None, Option(metavar="FILE", help="rl: film the first episode.")] = None,
    data: Annotated[
        Path | None, Option(metavar="PATH|MODULE:FUNCTION", help="fl, trees: test on this instead.")
    ] = None,
    best: Best = False,
    as_json: flags.Json = False,
    *,
    listening: flags.Listening,
) -> None:
    """Measure a run's result, here or with --listen at its sites."""
    from fednode.coordinator import folder
    from fednode.finished.tools import call_tool, evaluate_on_fleet

    options: dict[str, Any] = {"episodes": episodes, "against": against, "gif": gif, "data": data}
    if listening == flags.Listening():
        measured = call_tool("evaluate", run, overrides or (), best, **options)
    else:
        launch = listening.launch()
        if launch.listen is None:
            raise InputError("--token-file needs --listen")
        for name, value in options.items():
            if value is not None:
                raise InputError(f"--{name} does not go with --listen")
        measured = evaluate_on_fleet(run, overrides or (), best, launch)
    meanings = recorded_meanings(folder.read_record(run))
    figures.show(measured, figures.with_units(measured, meanings), as_json)


def export(
    run: flags.RunFolder,
    out: Annotated[Path | None, Option(metavar="PATH", help="Default: inside the run's folder.")] = None,
    best: Best = False,
) -> None:
    """Write a run's result for use elsewhere."""
    from fednode.finished.tools import call_tool

    print(call_tool("export", run, best=best, out=out))


def predict(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder, an export, or a site's saved model.")],
    data: Annotated[
        Path, Argument(metavar="DATA", help="A table, .npz, .npy, an image, a folder of images, or module:function.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Default: standard output.")] = None,
    best: Best = False,
) -> None:
    """Write a model's prediction for each sample, as CSV."""
    from fednode.finished import predictions
    from fednode.finished.tools import call_tool

    if out:
        predictions.check_output(out)
    batches = call_tool("predict", run, best=best, data=data)
    if out:
        log.info("wrote %d predictions to %s", predictions.save(batches, out), out)
    else:
        predictions.write(batches, sys.stdout)


def play(run: flags.RunFolder, overrides: Settings = None) -> None:
    """Play against a cfr or muzero run in the terminal."""
    from fednode.finished.tools import call_tool

    call_tool("play", run, overrides or ())
