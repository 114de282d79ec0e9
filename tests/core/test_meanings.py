import pytest

from fednode.core.meanings import Meaning, meaning_of

DECLARED = {"gap": Meaning("", "chips"), "of_pot": Meaning("", "%"), "odd_accuracy": Meaning("", "mm")}


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("gap", 0.071704, "0.0717 chips"),
        ("of_pot", 7.17e-4, "0.072%"),
        ("of_pot/north", 0.5, "50.0%"),
        ("test_accuracy/north", 0.8125, "81.2%"),
        ("odd_accuracy", 2.0, "2 mm"),
        ("gap", -82080.4, "-82,080 chips"),
        ("loss", 3e20, "3e+20"),
        ("loss", 0.25, "0.25"),
    ],
)
def test_a_value_is_written_with_its_unit(name, value, text):
    assert meaning_of(name, DECLARED).written(value) == text
