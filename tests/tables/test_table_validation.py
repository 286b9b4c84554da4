"""A TableModel's validation does not leak across groups, time or replicates. All tables are simulated."""

import numpy as np
import pandas as pd
import pytest

import elmx


def fit_model(table, **options):
    return elmx.TableModel("fwkelm", n_hidden=60).fit(table, "y", **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def patients(rng):
    """Each patient has a random effect, which a model can only memorize from age and weight."""
    people = pd.DataFrame({"name": range(30), "age": rng.uniform(20, 80, 30), "kg": rng.uniform(50, 99, 30)})
    table = people.assign(smokes=rng.integers(2, size=30), y=rng.normal(size=30)).loc[
        rng.permutation(np.arange(300) % 30)
    ]
    return table.assign(dose=rng.random(300), y=table["y"] + 0.05 * rng.normal(size=300)).reset_index(
        drop=True
    )


@pytest.fixture
def series(rng):
    days = pd.date_range("2020", periods=200)
    return pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "x": rng.random(200), "y": np.arange(200.0) % 150})


@pytest.mark.parametrize("as_column", [True, False])
def test_groups_define_the_split_and_are_passed_to_the_estimator(patients, monkeypatch, as_column):
    received_groups, fit = [], elmx.FWKELMRegressor.fit
    monkeypatch.setattr(
        elmx.FWKELMRegressor,
        "fit",
        lambda self, X, y, groups: received_groups.append(groups) or fit(self, X, y, groups=groups),
    )
    table = patients if as_column else patients.drop(columns="name")
    model = fit_model(table, groups="name" if as_column else patients["name"])
    _, _, training, held_out = model.validation_
    assert model.rules_.input_names == ["age", "kg", "smokes", "dose"]
    assert not set(training[0]["age"]) & set(held_out[0]["age"])
    assert [len(set(groups)) for groups in received_groups] == [24, 30]
    assert model.harder_ is None


def test_clustered_table_is_also_scored_by_group(patients):
    model = fit_model(patients.drop(columns="name"))
    assert model.harder_.split == "group"
    assert model.harder_.scores["r2"].item() < 0.2 < 0.5 < model.validation_.scores["r2"].item()


def test_replicates_are_held_out_together(rng):
    table = pd.DataFrame(rng.random((40, 3)), columns=["a", "b", "y"]).loc[np.arange(120) // 3]
    model = fit_model(table.assign(y=table["y"] + 0.001 * rng.normal(size=120)))
    _, _, training, held_out = model.validation_
    assert not set(training[0]["a"]) & set(held_out[0]["a"])
    assert model.validation_.scores["r2"].item() < 0.3
    assert model.harder_ is None


def test_low_cardinality_inputs_are_not_grouped_as_replicates(rng):
    table = pd.DataFrame(rng.integers(3, size=(200, 2)), columns=["a", "b"])
    scores, _, _, held_out = fit_model(table.assign(y=table["a"] * table["b"] + rng.random(200))).validation_
    assert len(held_out[0].drop_duplicates()) > 5
    assert scores["r2"].item() > 0.9


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_time_split_holds_out_the_latest_rows(series, step):
    held_out = fit_model(series[::step], split="time").validation_.held_out[0]
    assert sorted(held_out["day"]) == sorted(series["day"][160:])


def test_time_split_notes_unsorted_dates(series):
    notes = fit_model(series.sample(frac=1, random_state=0), split="time").rules_.notes
    assert "not in the order of 'day'" in " ".join(notes)


def test_table_sorted_by_target_is_not_a_time_series(series):
    assert fit_model(series[["x", "y"]]).harder_.split == "time"
    assert fit_model(series[["x", "y"]].sort_values("y")).harder_ is None


@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_counter_in_the_order_of_the_target_is_refused(is_classification, is_shuffled):
    rng = np.random.default_rng(0)
    y = np.sort(rng.lognormal(size=200))
    frame = pd.DataFrame(
        {"Line": 500 + 10 * np.arange(200), "x": rng.random(200), "y": y > 1 if is_classification else y}
    )
    frame = frame.sample(frac=1, random_state=0) if is_shuffled else frame
    with pytest.raises(ValueError, match=r"'Line' counts the rows in the order of the target 'y'.*--keep"):
        elmx.TableModel("elm").fit(frame, "y")
    assert elmx.TableModel("elm").fit(frame, "y", keep="Line").rules_.input_names == ["Line", "x"]


def test_a_counter_that_follows_the_target_within_groups_is_an_error():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(list("abcd"), 300), "x": rng.random(300), "y": rng.random(300)})
    frame = frame.sort_values(["site", "y"]).assign(line=np.arange(300))
    with pytest.raises(ValueError, match="'line' counts the rows in the order of the target 'y'"):
        elmx.TableModel("elm").fit(frame, "y")


def test_one_failure_in_each_group_is_no_leak():
    rows, wear = np.arange(300), np.random.default_rng(0).random(300)
    frame = pd.DataFrame({"line": rows, "unit": rows // 50, "wear": wear, "failed": rows % 50 > 40})
    assert "line" in elmx.TableModel("elm").fit(frame, "failed").rules_.input_names


def test_a_smooth_function_of_a_counter_is_no_leak():
    frame = pd.DataFrame({"year": np.arange(1950, 2020), "x": np.arange(70) % 3, "y": 1.03 ** np.arange(70)})
    assert elmx.TableModel("elm").fit(frame, "y").rules_.input_names == ["year", "x"]


@pytest.mark.parametrize("convert", [lambda y: (1.8 * y + 32).round(1), np.log, lambda y: y > 20])
def test_an_input_that_is_the_target_in_another_form_is_named(convert):
    x, y = np.random.default_rng(0).uniform(5, 35, (2, 100))
    frame = pd.DataFrame({"copy": convert(y), "x": x, "y": y})
    if frame["copy"].dtype == bool:
        frame["y"] = np.where(frame["copy"], "warm", "cold")
    [note] = [note for note in elmx.TableModel("elm").fit(frame, "y").rules_.notes if "leak" in note]
    assert "'copy' alone gives the target 'y'" in note


@pytest.mark.parametrize("keys", [["speed"], ["pitch", "speed"], ["blade", "speed"]], ids=str)
def test_a_table_that_is_sorted_by_inputs_is_not_a_time_series(keys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "speed": rng.uniform(0, 14, 300),
            "pitch": rng.integers(0, 3, 300),
            "blade": rng.choice(["a", "b"], 300),
        }
    )
    frame["power"] = frame["speed"] ** 2 + 30 * frame["pitch"] + rng.normal(0, 5, 300)
    assert elmx.TableModel("elm").fit(frame.sort_values(keys), "power").harder_ is None
