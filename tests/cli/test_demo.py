import re

from pyg_fairhet.cli import main


def row(text, name):
    return re.search(rf"^ *{name} +(.*)$", text, re.M)[1].split()


def test_the_synthetic_demo_shows_both_gains(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    _, before, after = map(float, row(out, "Rank gap"))
    assert after < 0.6 * before
    assert row(out, "Collapsed") == ["yes", "no", "no"]
    _, gcn, gnfbc = map(float, row(out, r"0\.0"))
    assert gnfbc > gcn + 5


def test_real_graphs_get_the_table_that_suits_them(real_root, capsys, monkeypatch):
    assert main(["demo", "--dataset", "German", "--root", str(real_root("fair"))]) == 0
    out = capsys.readouterr().out
    assert row(out, "F1")[0] == "82.4"  # What accepting everyone scores.
    assert row(out, "Attribute bias")[0] == "6.3"
    german = ["demo", "--dataset", "German", "--root", str(real_root("fair"))]
    monkeypatch.setattr("pyg_fairhet.cli._showcase.SEEDS", 1)
    assert main([*german, "--positive", "0"]) == 0
    assert row(capsys.readouterr().out, "Accepted")[0] == "0.0"
    assert main(["demo", "--dataset", "texas", "--root", str(real_root("WebKB"))]) == 0
    assert "GNFBC + GCN" in capsys.readouterr().out


def test_bad_input_ends_with_one_message(capsys):
    assert main(["demo", "--dataset", "Bial"]) == 2
    assert "Did you mean 'bail'?" in capsys.readouterr().err
    assert main(["demo", "--rebuilt"]) == 2
    assert "--dataset credit" in capsys.readouterr().err
