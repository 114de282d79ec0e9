from pathlib import Path

import pytest

from fednode.core.errors import InputError
from fednode.core.tables import read_table


def column(text, name="a"):
    Path("table.csv").write_text(text)
    return [row.number(name) for row in read_table(Path("table.csv"), "a", 1000)[1]]


@pytest.mark.parametrize("text", ["a;b\n1,125;x\n2,5;y", "a;b\n1.125;x\n2.5;y", "a,b\n1.125,x\n\nA,B\n2.5,y\n"])
def test_a_column_settles_its_own_decimal_mark_and_a_repeated_header_is_no_row(text):
    assert column(text) == [1.125, 2.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1.125;0.5\n2;y", "line 2: a is 1.125, where the mark may stand for thousands"),
        ("a;b\n2,5;x\n1.125;y", "line 3: a is 1.125, where the mark may stand for thousands"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "line 3: a quote is never closed"),
        ('a,b\n1,x\n2,"y', "line 3: a quote is never closed"),
        (",a,b\n0,1,x", "line 2: a cell stands under no column of the header; name that column"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        column(text)
