"""A strategy on the dashboard, in headless Chromium."""

import re

import pytest
from browsing import CHROMIUM, chromium
from examples import QUIET, run_here

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]


def test_a_spot_is_shown_as_the_grid_of_starting_hands(processes):
    game = {"kind": "postflop", "board": "Ks7d2c9h3s", "ranges": ["AA, 65s", "QQ"], "stack": 100, "bet_sizes": [1]}
    run_here(QUIET | {"workload": "cfr", "game": game, "training": {"algorithm": "dcfr"}}, "runs/river")
    with chromium() as browser:
        page, errors = browser.new_page(), []
        page.on("pageerror", errors.append)
        page.goto(processes.start("ui", "runs").says(r"http://\S+/\n")[0].strip())
        page.get_by_role("link", name="river").click()
        cells = page.locator(".grids .cell")
        expect(cells).to_have_count(169, timeout=60_000)
        expect(cells.nth(0)).to_have_attribute("aria-label", "AA: bet 100 100.0%")
        expect(cells.nth(1)).to_have_attribute("aria-label", "AKs: none")
        cells.nth(13 * 8 + 9).hover()  # three bluffs go with six value bets
        expect(page.locator(".grids .pointed")).to_have_text(re.compile(r"65s: check 2[45]\.\d%, bet 100 7[45]\.\d%"))
        page.get_by_label("Which strategy").select_option("Second player, after bet 100")
        expect(cells.nth(28)).to_have_attribute("aria-label", re.compile(r"QQ: fold (49|50)\.\d%, call"))
        assert not errors
