"""Using a stored project, of which the working directory is a copy. `format_fixtures.py` and the tests both do."""

import json
from pathlib import Path

from hospitals import ANYWHERE, Hospitals

import fednode
from fednode.finished.tools import call_tool, evaluate_on_fleet

FIXTURES = Path(__file__).resolve().parent / "fixtures"

# Within a project. A site has NAME.csv and NAME-state.
RUN = Path("run")
POLICY = Path("policy.json")  # of all its sites
NEW_ROWS = Path("new.csv")  # to predict
EXPECTED = Path("expected/figures.json")
CONTINUED = Path("expected/continued")  # the run's results once it has been lengthened


def site_names():
    return sorted(folder.name.removesuffix("-state") for folder in Path().glob("*-state"))


def sites_here(monkeypatch):
    """From now on they serve every run. None if the project has no sites."""
    if not site_names():
        return None
    sites = Hospitals(monkeypatch)
    for name in site_names():
        sites.add(name, Path(f"{name}.csv"), **json.loads(POLICY.read_text()))
    return sites


def evaluation():
    return evaluate_on_fleet(RUN, (), False, ANYWHERE) if site_names() else call_tool("evaluate", RUN)


def predictions():
    """Of the run, and of each model that an export or a site has saved."""
    if not NEW_ROWS.exists():
        return {}
    models = [RUN, *sorted(Path().glob("*.safetensors")), *Path().glob("export")]
    return {str(model): fednode.Run(model).predict(NEW_ROWS) for model in models}


def resumed(longer):
    return fednode.resume(RUN, overrides=[longer], nodes=None if site_names() else 0, progress=False)
