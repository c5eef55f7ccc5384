import pytest

from tests.tables.samples import read


def column(*cells, delimiter=";", **options):
    """Read ``cells`` as the one feature of a table."""
    rows = "".join(f"{i % 2}{delimiter}{cell}\n" for i, cell in enumerate(cells))
    return read(f"sex{delimiter}v\n{rows}", "a,b\n0,1", **{"id": None, "label": None} | options)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "2"], {}, [1.5, 2]),
        (["1,234.5", "$2"], {}, [1234.5, 2]),
        (["1\u00a0234,5", "-2e3"], {}, [1234.5, -2000]),
        (
            ["\N{MINUS SIGN}1.5", "(2.5)", "3.5-", "-$4", "($1,200.50)"],
            {},
            [-1.5, -2.5, -3.5, -4, -1200.5],
        ),
        (["2"] * 999 + ["$3"], {}, [2] * 999 + [3]),
        (["-99.0", "3.5"], {"missing": -99}, [3.5, 3.5]),
        (["025", "031"], {"numbers": "v"}, [25, 31]),
        (["0.125", "1.250"], {}, [0.125, 1.25]),
        (["1.250", "2"], {"delimiter": ","}, [1.25, 2]),
        (["1.250", "2"], {"decimal": ","}, [1250, 2]),
        (["1,250", "2"], {"decimal": ","}, [1.25, 2]),
        (["1,250", "2"], {"decimal": "."}, [1250, 2]),
    ],
)
def test_numbers(cells, options, expected):
    assert column(*cells, **options).data.x[:, 0].tolist() == expected


@pytest.mark.parametrize("cell", ["1,250", "1.250"])
def test_an_ambiguous_number_is_not_guessed(cell):
    with pytest.raises(ValueError, match=f"row 3, column 'v': '{cell}' can mean .*--decimal"):
        column("2", cell)
    table = read(f"sex;v;w\n0;2;0,5\n1;{cell};7\n", "0,1", id=None, label=None)
    assert table.data.x[1, 0] == (1.25 if "," in cell else 1250)
