from importlib.metadata import EntryPoint

import pytest

from pyg_fairhet.core import registry
from pyg_fairhet.core.registry import Registry


def installed(monkeypatch, **values):
    points = [EntryPoint(name, value, "pyg_fairhet.transform") for name, value in values.items()]
    monkeypatch.setattr(registry, "entry_points", lambda group: points)
    return Registry("transform", "pyg_fairhet.transform")


def test_a_name_is_found_in_any_case_or_by_its_path(monkeypatch):
    found = installed(monkeypatch, square_root="math:sqrt")
    assert found.find(" Square-Root")(9) == found.find("math:sqrt")(9) == 3
    with pytest.raises(ValueError, match=r"Did you mean 'square_root'\? Valid names: square_root"):
        found.find("sqare_root")
    with pytest.raises(ValueError, match="'math:cube' cannot be imported"):
        found.find("math:cube")


def test_another_package_cannot_take_a_name_or_break_the_rest(monkeypatch, recwarn):
    ours = "pyg_fairhet.transforms.catalog:BUILT_IN"
    found = installed(monkeypatch, edits="math:sqrt", broken="math:cube", fairhet=ours)
    assert found.find("EDITS").__name__ == "EDITS"
    assert not recwarn  # No other package was imported for it.
    with pytest.warns(UserWarning, match="is left out") as warned:
        assert "broken" not in found
    assert len(warned) == 2
    assert found["edits"].__name__ == "EDITS"


def test_a_plugin_may_read_the_registry_while_it_is_imported(monkeypatch, tmp_path):
    code = "from pyg_fairhet.core import registry\nseen = list(registry.FOUND)\none = two = abs"
    (tmp_path / "eager_plugin.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    found = installed(monkeypatch, one="eager_plugin:one", two="eager_plugin:two")
    monkeypatch.setattr(registry, "FOUND", found, raising=False)
    assert dict(found) == {"one": abs, "two": abs}
