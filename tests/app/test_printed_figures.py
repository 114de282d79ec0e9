"""What the commands print for people."""

from fednode.cli.figures import with_units
from fednode.core.meanings import Meaning
from fednode.studies.groups import Comparison, Group
from fednode.studies.tables import table_of


def comparison():
    def group(label, unit, *ends):
        runs = [[{"step": 1, "gap": gap, "test_accuracy": share, "total_bytes": 82080}] for gap, share in ends]
        return Group(label, runs, {"gap": Meaning("", unit), "total_bytes": Meaning("", "bytes")})

    groups = [group("game=kuhn", "chips", (1, 0.5), (3, 0.7)), group("game=push_fold", "big blinds", (0.25, 0.9))]
    return Comparison(groups, "step", ["gap"])


def test_the_ends_of_an_interval_have_the_unit_of_their_figure():
    figures = {"episodes": 20000, "wins": 0.8, "interval_low_of_wins": 0.75, "interval_high": 0.85, "points": 0.5}
    texts = with_units(figures, {"wins": Meaning("", "%")})
    assert list(texts.values()) == ["20,000", "80.0%", "75.0%", "85.0%", "0.5"]


def test_each_group_of_a_comparison_has_its_own_units_and_the_csv_has_none():
    table = table_of(comparison(), None)
    assert table.markdown().splitlines()[2:] == [
        "| game=kuhn | 2 | 2 ± 1.4 chips | 60.0% ± 14.1% | 82,080 ± 0 bytes | 60.0% ± 14.1% |",
        "| game=push_fold | 1 | 0.25 big blinds | 90.0% | 82,080 bytes | 90.0% |",
    ]
    assert r"60.0\% $\pm$ 14.1\%" in table.latex()
    assert table.csv().splitlines()[2] == "game=push_fold,1,0.25,,1,0.9,,1,82080.0,,1,0.9,,1"


def test_a_comparison_is_aligned_and_goes_on_below_where_the_terminal_is_narrow():
    assert table_of(comparison(), None).text(60).splitlines() == [
        "setting         seeds              gap  test accuracy",
        "game=kuhn           2    2 ± 1.4 chips  60.0% ± 14.1%",
        "game=push_fold      1  0.25 big blinds          90.0%",
        "",
        "setting              total bytes  best accuracy",
        "game=kuhn       82,080 ± 0 bytes  60.0% ± 14.1%",
        "game=push_fold      82,080 bytes          90.0%",
    ]
