"""A TableModel is its estimator on the encoded rows, however the table arrives."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score

import elmx
from elmx.datasets import building_energy, river_sediment
from elmx.io.tables.delimited_text import TextReaderConfig
from elmx.table_model.training_table import TableSamplingConfig

TARGETS = ["heating", "cooling"]


@pytest.fixture
def table():
    X, Y = building_energy(300)
    return X.assign(site=["north", "south", "east"] * 100).join(Y[TARGETS]).round(4)


def make_small_model(**settings):
    return elmx.TableModel("elm", n_hidden=40, **settings)


@pytest.mark.parametrize("split", ["random", "time"])
def test_validation_scores_use_only_held_out_rows(table, split):
    scores, _, training, held_out = make_small_model().fit(table, TARGETS, split=split).validation_
    assert sorted([*training[0].index, *held_out[0].index]) == list(range(300))
    assert (list(held_out[0].index) == list(range(240, 300))) == (split == "time")
    groups = "time" if split == "time" else None
    expected = elmx.ELMRegressor(40, random_state=0).fit(*training, groups=groups).evaluate(*held_out)
    pd.testing.assert_frame_equal(scores[[*expected, "rows"]], expected.assign(rows=60))


def test_time_split_counts_only_rows_with_targets(table):
    table.loc[200:, "heating"] = np.nan
    model = make_small_model().fit(table, TARGETS, split="time")
    assert model.validation_.held_out[1]["heating"].tolist() == table["heating"][160:200].tolist()


def test_a_saved_model_takes_frames_files_and_encoded_arrays(table, tmp_path):
    fitted = make_small_model().fit(table, "heating", ignore="cooling")
    fitted.save(tmp_path / "model.elmx")
    table.to_csv(tmp_path / "table.csv", index=False)
    model, expected = elmx.load(tmp_path / "model.elmx"), fitted.predict(table)
    assert expected.shape == (300,)
    for rows in (table.iloc[:, ::-1], tmp_path / "table.csv", model.rules_.encode_inputs(table)):
        assert np.allclose(model.predict(rows), expected)
        assert np.allclose(model.predict_interval(rows), fitted.predict_interval(table))
        assert model.score(rows, table["heating"]) == pytest.approx(fitted.score(table))


@pytest.mark.parametrize("targets", [TARGETS, "site"])
def test_streamed_fit_equals_in_memory_fit(table, tmp_path, monkeypatch, targets):
    in_memory = make_small_model(alpha=0.1, precision="float64").fit(table, targets)
    table.to_csv(tmp_path / "table.csv", index=False)
    monkeypatch.setattr(
        "elmx.io.tables.delimited_text.TEXT_READER_CONFIG", TextReaderConfig(block_characters=2000)
    )
    monkeypatch.setattr("elmx.io.tables.table.MAX_IN_MEMORY_CELLS", 500)
    monkeypatch.setattr("elmx.io.spool.MAX_IN_MEMORY_VALUES", 500)
    streamed = make_small_model(alpha=0.1, precision="float64").fit(tmp_path / "table.csv", targets)
    pd.testing.assert_frame_equal(streamed.validation_.scores, in_memory.validation_.scores)
    pd.testing.assert_frame_equal(streamed.evaluate(tmp_path / "table.csv"), in_memory.evaluate(table))
    assert streamed.write_predictions(tmp_path / "table.csv", tmp_path / "out.parquet") == 300
    in_memory.write_predictions(table, tmp_path / "in_memory.parquet")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("out", "in_memory"))
    )


@pytest.mark.parametrize("cell_limit", [500, 10**6], ids=["large", "small"])
def test_a_file_is_parsed_once(table, tmp_path, monkeypatch, cell_limit):
    unread = [[table[:100], table[100:]]]
    monkeypatch.setattr("elmx.io.tables.table.read_file", lambda *_: unread.pop())
    monkeypatch.setattr("elmx.io.tables.table.MAX_IN_MEMORY_CELLS", cell_limit)
    monkeypatch.setattr("elmx.io.spool.MAX_IN_MEMORY_VALUES", cell_limit)
    assert make_small_model().fit(tmp_path / "table.csv", TARGETS).rules_.row_count == 300


def test_a_large_table_is_sampled_for_plots(table, monkeypatch):
    monkeypatch.setattr(
        "elmx.table_model.training_table.TABLE_SAMPLING_CONFIG", TableSamplingConfig(max_rows=100)
    )
    scores, _, training, held_out = make_small_model().fit(table, TARGETS, test_size=0.1).validation_
    assert 80 < len(training[0]) < 120
    assert len(held_out[0]) == scores["rows"].iloc[0] == 30


def test_r2_is_stable_under_a_large_offset(table):
    table["heating"] += 1e11
    model = make_small_model().fit(table, TARGETS)
    expected = elmx.score_table(table[TARGETS], model.predict(table))
    pd.testing.assert_frame_equal(model.evaluate(table).drop(columns="rows"), expected)


def test_a_text_target_makes_a_classifier(table):
    table["demand"] = np.where(table.pop("heating") > 130, "high", "low")
    model = make_small_model().fit(table, "demand")
    predicted, scores = model.predict(table), model.evaluate(table).loc["demand"]
    assert scores["accuracy"] == (predicted == table["demand"]).mean() > 0.9
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(table["demand"], predicted))
    with pytest.raises(ValueError, match="no intervals"):
        model.predict_interval(table)
    with pytest.raises(ValueError, match="read as labels"):
        elmx.TableModel("cv").fit(table, "demand")


@pytest.mark.parametrize("labels", [[False, True], [3, 7], ["1.10", "Élevé"]], ids=str)
def test_labels_keep_their_type_through_a_saved_model(table, tmp_path, labels):
    table["demand"] = np.array(labels)[(table.pop("heating") > 130).astype(int)]
    make_small_model().fit(table, "demand", classify=True).save(tmp_path / "model.elmx")
    model = elmx.load(tmp_path / "model.elmx")
    assert list(map(repr, model.classes_.tolist())) == list(map(repr, labels))
    assert (model.classes_[model.predict_proba(table).argmax(axis=1)] == model.predict(table)).all()
    assert model.score(table.drop(columns="demand"), table["demand"]) == model.score(table) > 0.9


def test_scikit_learn_clones_cross_validates_and_searches_it(table):
    X, y = table.drop(columns=TARGETS), table["heating"]
    model = clone(make_small_model(alpha=0.01))
    assert model.get_params() == {"estimator": "elm", "n_hidden": 40, "alpha": 0.01}
    scores = cross_val_score(model, X, y, cv=2, error_score="raise")
    assert scores.min() > 0.8
    for inputs, targets in ((X, y.to_numpy()), (X.assign(heating=y), y), (X.assign(copy=y), y.tolist())):
        assert cross_val_score(model, inputs, targets, cv=2, error_score="raise") == pytest.approx(scores)
    assert GridSearchCV(model, {"n_hidden": [1, 30]}, cv=2).fit(X, y).best_params_ == {"n_hidden": 30}
    assert cross_val_score(model, X, y > 130, cv=2, scoring="roc_auc", error_score="raise").min() > 0.8


def test_weights_come_from_a_column_or_an_array(table):
    weights = np.arange(300) % 3
    table.loc[weights == 0, "heating"] += 1000
    X, Y = table.drop(columns=TARGETS)[weights > 0], table[TARGETS][weights > 0]
    expected = elmx.ELMRegressor(40, random_state=0).fit(X, Y, weights[weights > 0]).predict(X)
    for rows, sample_weight in ((table, weights), (table.assign(weight=weights), "weight")):
        assert np.allclose(
            make_small_model().fit(rows, TARGETS, sample_weight=sample_weight).predict(X), expected
        )
    for sample_weight in (weights[1:], np.append(weights, 1), -weights):
        with pytest.raises(ValueError, match="sample_weight"):
            make_small_model().fit(table, TARGETS, sample_weight=sample_weight)


def test_table_model_matches_an_estimator_fitted_to_the_path(table, tmp_path):
    path = tmp_path / "table.csv"
    table.assign(cooling=5.0).to_csv(path, index=False)
    model, estimator = (
        make_small_model().fit(path, ["HEATING", "cooling"]),
        elmx.ELMRegressor(40, random_state=0),
    )
    assert np.allclose(model.predict(path), estimator.fit(path, ["HEATING", "cooling"]).predict(path))
    assert model.score(path) == pytest.approx(estimator.score(path, TARGETS))
    pd.testing.assert_frame_equal(
        model.evaluate(path).drop(columns="rows"), estimator.evaluate(path, TARGETS)
    )


def test_rules_use_the_encoder_of_the_estimator(table, tmp_path):
    fitted = make_small_model().fit(table, TARGETS)
    fitted.save(tmp_path / "model.elmx")
    for model in (
        fitted,
        elmx.load(tmp_path / "model.elmx"),
        elmx.TableModel.from_estimator(fitted.estimator_),
    ):
        assert model.rules_.encoder is model.estimator_._get_fitted_model().columns.encoder


def test_unknown_keywords_are_errors(table):
    with pytest.raises(TypeError, match="'test_sise'"):
        make_small_model().fit(table, TARGETS, test_sise=0.5)
    with pytest.raises(TypeError, match="'coverage'"):
        make_small_model().fit(table, TARGETS).predict(table, coverage=0.5)
    with pytest.raises(ValueError, match="no setting 'nodes'"):
        make_small_model(nodes=5).fit(table, TARGETS)


def test_sheet_size_limit_raises_before_predicting(table, tmp_path, monkeypatch):
    model = make_small_model().fit(table, TARGETS)
    monkeypatch.setattr(elmx.ELMRegressor, "predict", pytest.fail)
    monkeypatch.setattr("elmx.io.tables.writing.MAX_SHEET_ROWS", 299)
    with pytest.raises(ValueError, match="Excel"):
        model.write_predictions(table, tmp_path / "out.xlsx")


def test_default_labels_name_the_same_columns_when_some_are_added_or_moved():
    rows = pd.DataFrame(np.random.default_rng(0).random((50, 4)))
    model = make_small_model().fit(rows, 4)
    for changed in (rows.assign(remark="ok"), rows[[1, 0, 2, 3]], rows[[2, 1, 0]]):
        assert np.allclose(model.predict(changed), model.predict(rows))


def test_decimal_mark_is_saved_with_the_model(write_file, tmp_path):
    text = "volume\tload\n" + "".join(f"{n}.{n}00\t{n},{n}\n" for n in range(1, 10))
    make_small_model().fit(write_file(text), "load", test_size=0).save(tmp_path / "model.elmx")
    model = elmx.load(tmp_path / "model.elmx")
    assert model.predict(write_file("volume\tx\n5.000\t1\n")) == model.predict(
        pd.DataFrame({"volume": [5000]})
    )
    assert model.predict(write_file("volume\tx\n5.000\t1.5\n")) == model.predict(
        pd.DataFrame({"volume": [5]})
    )
    with pytest.raises(ValueError, match="--decimal"):
        model.predict(write_file("volume,x\n5.000,1\n"))


UNUSED = {
    "phone": ["+4915112345678", "+1 (202) 555-0123"],
    "version": ["1.10", "1.1"],
    "padded": ["007", "038.9"],
    "code": ["12E3", "12e45678"],
    "amount": ["1,234", "-12,5"],
    "remark": ["NA", "5"],
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_unused_columns_are_written_unchanged(table, tmp_path, suffix):
    model, out = make_small_model().fit(table, TARGETS), tmp_path / f"out.{suffix}"
    table[:2].assign(count=[1, 20], **UNUSED).to_csv(tmp_path / "new.csv", index=False)
    model.write_predictions(tmp_path / "new.csv", out)
    read = {"csv": pd.read_csv, "xlsx": partial(pd.read_excel, engine="openpyxl")}.get(suffix)
    written = read(out, dtype=object, keep_default_na=False) if read else pd.read_parquet(out)
    assert written[list(UNUSED)].to_dict("list") == UNUSED
    assert written["count"].tolist() == (["1", "20"] if suffix == "csv" else [1, 20])


def test_a_sheets_unused_cells_keep_their_types(table, tmp_path):
    days = list(pd.to_datetime(["2024-01-05 00:00", "2024-01-05 10:30"]))
    unused = {"day": days, "zip": ["12", "34"], "paid": [True, False]}
    table[:2].assign(**unused).to_excel(tmp_path / "new.xlsx", index=False)
    make_small_model().fit(table, TARGETS).write_predictions(tmp_path / "new.xlsx", tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")[list(unused)].to_dict("list") == unused


def test_a_given_estimator_keeps_its_seed_and_stays_unfitted(table):
    estimator = elmx.FWKELMRegressor(20, random_state=7)
    assert elmx.TableModel(estimator).fit(table, TARGETS).estimator_.random_state == 7
    assert not hasattr(estimator, "backend_")


def test_a_fixed_alpha_takes_its_intervals_from_the_held_out_rows():
    X, Y = river_sediment(3000)
    table = X.join(Y)
    model = make_small_model(alpha=0.01).fit(table[:2000], "concentration")
    assert 0.85 < Y["concentration"][2000:].between(*model.predict_interval(X[2000:], 0.9)).mean() < 0.95
    with pytest.raises(ValueError, match="test_size"):
        model.fit(table, "concentration", test_size=0).predict_interval(X)


def test_positional_inputs_are_aligned_without_the_target_column():
    rows = np.random.default_rng(0).random((50, 5))
    model = make_small_model().fit(pd.DataFrame(rows), 1, ignore=[4, 5])
    expected = model.predict(pd.DataFrame(rows))
    for subset in (rows[:, 1:], rows[:, 1:3]):
        assert np.allclose(model.predict(pd.DataFrame(subset)), expected)
    with pytest.raises(ValueError, match="no header and 3 columns"):
        model.predict(pd.DataFrame(rows[:, :3]))
    with pytest.raises(ValueError, match="no column '1'"):
        model.evaluate(pd.DataFrame(rows[:, 1:]))


def test_predictions_cannot_overwrite_the_input_file(table, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(ValueError, match="would overwrite"):
        make_small_model().fit(table, TARGETS).write_predictions(
            tmp_path / "table.csv", tmp_path / "table.csv"
        )


def test_unfitted_model_raises(table):
    with pytest.raises(NotFittedError):
        elmx.TableModel().predict(table)


@pytest.mark.parametrize(
    ("simulate", "shapes"), [(building_energy, (700, 8, 4)), (river_sediment, (100, 6, 1))]
)
def test_simulated_tables_are_determined_by_the_seed(simulate, shapes):
    X, Y = simulate()
    assert (*X.shape, Y.shape[1]) == shapes
    assert (Y > 0).all(axis=None)
    assert Y.equals(simulate()[1])
    assert not Y.equals(simulate(seed=1)[1])
