import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyg_fairhet.datasets import read_table
from pyg_fairhet.sklearn import EDITSTransformer


@parametrize_with_checks([EDITSTransformer(0)])
def test_estimator_checks(estimator, check, monkeypatch):
    def cut_in_the_middle(rows, *edges, **options):
        """The checks' first column holds no groups, and its range differs from check to check."""
        first = pd.Series(np.asarray(rows, float)[:, 0])
        bins = [(first.min() + first.max()) / 2] if first.nunique() > 2 else None
        return read_table(rows, *edges, **options | {"bins": bins})

    monkeypatch.setattr("pyg_fairhet.sklearn.read_table", cut_in_the_middle)
    check(estimator)


@pytest.fixture
def loans():
    rng = np.random.default_rng(0)
    male, skill = rng.integers(2, size=3000), rng.normal(size=3000)
    rows = pd.DataFrame({"sex": np.array(["f", "m"])[male], "pay": skill + male})
    rows["town"] = rng.choice(["Bern", "Ulm", "Rome"], 3000)
    return rows, rows["pay"] + rng.normal(0, 0.5, 3000) > 0.5


def test_a_pipeline_is_fair_on_new_rows(loans):
    rows, y = loans
    model = make_pipeline(EDITSTransformer("sex"), StandardScaler(), LogisticRegression())
    plain = LogisticRegression().fit(rows[["pay"]][:2000], y[:2000]).predict(rows[["pay"]][2000:])
    fair = model.fit(rows[:2000], y[:2000]).predict(rows[2000:])
    male = rows["sex"][2000:] == "m"
    assert plain[male].mean() - plain[~male].mean() > 0.3
    assert abs(fair[male].mean() - fair[~male].mean()) < 0.08
    assert (fair == y[2000:]).mean() > 0.75
    assert (model.predict(rows.iloc[2000:, ::-1]) == fair).all()
    assert (model.predict(pl.from_pandas(rows[2000:])) == fair).all()
    search = GridSearchCV(model, {"editstransformer__strength": [0, 1]}, cv=2).fit(rows, y)
    assert search.best_params_ == {"editstransformer__strength": 0}


def test_frames_and_arrays_have_named_output(loans):
    rows = loans[0].rename_axis("person")[::-1]
    out = EDITSTransformer("sex", protect="pay").set_output(transform="pandas").fit_transform(rows)
    assert list(out) == ["pay", "town=Bern", "town=Rome", "town=Ulm"]
    assert out["pay"].equals(rows["pay"].astype("float32"))
    array = np.c_[rows["pay"], rows["sex"] == "m", np.arange(3000)]
    fitted = EDITSTransformer(1).fit(array)
    assert fitted.get_feature_names_out().tolist() == ["x0", "x2"]
    assert fitted.get_feature_names_out(list("abc")).tolist() == ["a", "c"]
    with pytest.raises(ValueError, match="no column 'town'"):
        EDITSTransformer("sex").fit(rows).transform(rows.drop(columns="town"))
