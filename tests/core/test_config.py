import pytest

from pyg_fairhet.core.config import Config, read_yaml


class Inner(Config):
    epochs: int = 1


class Outer(Config):
    name: str
    fit: Inner = Inner()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{name: a, fit: {epoch: 2}}", "fit: unknown key 'epoch'. Did you mean 'epochs'"),
        ("{name: a, fit: {epochs: x}}", "fit.epochs: .*integer.*got 'x'"),
        ("{}", "name: this key is required"),
        ("name: a\nname: b", "'name' is given twice\n.*line 2"),
    ],
)
def test_errors_name_the_key(text, message):
    with pytest.raises(ValueError, match=message):
        Outer.parse(read_yaml(text))
