"""A clean table reaches training unchanged, and gives one model in every format. All data is simulated."""

import decimal

import narwhals
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.io
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import elmx
from elmx.io.tables import Notes, TableRules, learn_rules, read_table
from elmx.table_model.dependence import is_time_series


def draw_levels(levels):
    def draw(rng, row_count):
        selected = rng.choice(levels, rng.integers(3, len(levels) + 1), replace=False)
        return rng.permutation(np.resize(selected, row_count))

    return draw


NUMERIC_COLUMNS = {
    "price": draw_levels([9, 19, 49, 99, 199, 299, 399, 999, 9999]),
    "list price": draw_levels([0.99, 4.99, 9.99, 19.99, 99.99, 999.99]),
    "tier": lambda rng, row_count: np.resize([10, 20, 50, 999], row_count),
    "dose": draw_levels([0, 0.5, 1, 5, 10, 100, 1000, 10_000]),
    "ID": draw_levels([10, 12, 15, 20, 25, 32, 40, 50, 65, 80, 100, 125]),
    "storage": draw_levels([-196, -80, -20, 4, 8, 25, 37]),
    "doping": draw_levels([1e16, 1e17, 1e18, 1e19, 1e20]),
    "purity": draw_levels([90, 95, 98, 99, 99.9, 99.99]),
    "temperature": lambda rng, row_count: rng.normal(rng.uniform(0, 20), 8, row_count).round(),
    "balance": lambda rng, row_count: np.r_[-99, -30, rng.uniform(-90, 3000, row_count - 2).round()],
    "capped": lambda rng, row_count: np.minimum(rng.lognormal(6, 2, row_count).round(), 10_000),
}
TEXT_COLUMNS = {
    "size": draw_levels(["XS", "S", "M", "L", "XL", "2XL", "3XL", "max"]),
    "grade": draw_levels(["10-10-10", "12-12-12", "10-20-10", "5-10-10", "20-20-20", "0-0-60"]),
    "ratio": draw_levels(["1:10", "1:15", "1:20", "1:25", "1:50"]),
    "country": draw_levels(["NA", "NO", "US", "DE", "IN", "TO"]),
    "element": draw_levels(["Na", "K", "Mg", "No", "In"]),
    "glazing": draw_levels(["none", "single", "double", "-"]),
    "version": lambda rng, row_count: np.resize(["3.1", "3.2", "3.10", "3.20", "3.9"], row_count),
    "coats": lambda rng, row_count: np.resize(["none", "1", "2", "3"], row_count),
}
COLUMNS = NUMERIC_COLUMNS | TEXT_COLUMNS


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    names=st.lists(st.sampled_from(list(COLUMNS)), min_size=2, max_size=6, unique=True),
    row_count=st.integers(30, 300),
    seed=st.integers(0, 2**16),
)
def test_every_cell_of_a_clean_table_reaches_training(tmp_path_factory, names, row_count, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("clean") / "table.csv"
    frame = pd.DataFrame({name: COLUMNS[name](rng, row_count) for name in names})
    frame.to_csv(path, index=False)
    target, *inputs = names
    for table in (frame, read_table(path)):
        rules = learn_rules(table, target, classify=target in TEXT_COLUMNS)
        X, Y, _ = rules.parse_training_rows(table, Notes())
        assert X.astype(object).to_dict("list") == frame[inputs].to_dict("list")
        assert Y[:, 0].tolist() == frame[target].tolist()
        assert not any("missing" in name for name in rules.feature_names)


def simulate_typed_table(row_count=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "flow": np.where(np.arange(row_count) % 20 == 3, -9999, rng.random(row_count).round(4)),
            "count": np.where(np.arange(row_count) % 9 == 4, np.nan, rng.integers(0, 50, row_count)),
            "is_open": rng.random(row_count) > 0.5,
            "site": rng.choice(["north", "south", "east"], row_count),
            "day": pd.date_range("2021-03-01", periods=row_count, freq="173h"),
            "cure_time": pd.to_timedelta(rng.integers(1, 5000, row_count), unit="min"),
            "cost": [decimal.Decimal(int(cents)).scaleb(-2) for cents in rng.integers(1, 9000, row_count)],
            "y": rng.normal(size=row_count).round(4),
        }
    )


def compute_features(table):
    rules = learn_rules(table, "y")
    return pd.DataFrame(rules.encode_training(table)[0], columns=rules.feature_names)


FRAME_CONVERSIONS = {
    "arrow": pa.Table.from_pandas,
    "polars": polars.from_pandas,
    "narwhals": narwhals.from_native,
    "nullable dtypes": pd.DataFrame.convert_dtypes,
    "arrow dtypes": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda frame: frame.astype(object),
    "text": lambda frame: frame.astype(str),
}


@pytest.mark.parametrize("convert", FRAME_CONVERSIONS.values(), ids=FRAME_CONVERSIONS)
def test_every_kind_of_frame_gives_the_same_features(convert):
    frame = simulate_typed_table()
    pd.testing.assert_frame_equal(compute_features(convert(frame)), compute_features(frame))
    X, model = frame.drop(columns="y"), elmx.ELMRegressor(20, alpha=1.0, random_state=0)
    expected = model.fit(X, frame["y"]).predict(X)
    assert_allclose(model.fit(convert(X), frame["y"]).predict(convert(X)), expected)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "mat"])
def test_every_format_gives_the_same_features(tmp_path, suffix):
    frame, path = simulate_typed_table(), tmp_path / f"table.{suffix}"
    if suffix == "mat":
        frame = frame[["flow", "count", "is_open", "site", "y"]]
        scipy.io.savemat(path, {name: column.to_numpy()[:, None] for name, column in frame.items()})
    elif suffix == "xlsx":
        elmx.io.tables.write_batches(path, frame)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    pd.testing.assert_frame_equal(compute_features(read_table(path)), compute_features(frame))


@pytest.mark.parametrize("dtype", ["float16", ">f8", ">i4", pd.SparseDtype(float)], ids=str)
def test_unusual_numeric_dtypes_are_accepted(dtype):
    values = np.random.default_rng(0).integers(0, 50, (80, 2)) @ [[1, 0, 1], [0, 1, 1]]
    frame = pd.DataFrame(values, columns=["a", "b", "y"]).astype(dtype)
    assert elmx.TableModel("elm").fit(frame, "y").score(frame) > 0.99


def test_integers_of_128_bits_are_numbers():
    frame = polars.DataFrame({"x": np.arange(50) * 7 % 20, "y": np.random.default_rng(0).random(50)})
    pd.testing.assert_frame_equal(compute_features(frame.cast({"x": polars.Int128})), compute_features(frame))


@pytest.mark.parametrize("labels", [[3, 1, 20], ["c", "a", "b"]])
def test_parquet_keeps_the_categories_that_pandas_declares(tmp_path, labels):
    frame, path = add_noise_target(site=pd.Categorical(np.resize(labels, 60))), tmp_path / "table.parquet"
    frame.to_parquet(path, row_group_size=25)
    pd.testing.assert_frame_equal(compute_features(read_table(path)), compute_features(frame))
    assert elmx.ELMRegressor(5).fit(path, "y").input_weights_.shape == (3, 5)


def test_many_ratios_are_no_times():
    frame = add_noise_target(dilution=[f"1:{part}" for part in range(10, 32)] * 30)
    assert compute_features(frame).shape[1] == 22


@pytest.mark.parametrize("levels", [[1, 2, 3, 4, 5], [3, 7, 14, 28] * 5], ids=["a scale", "rare among tiers"])
def test_a_code_above_a_few_levels_is_an_error(levels):
    with pytest.raises(ValueError, match="999 is in 10 rows of 'x'"):
        learn_rules(add_noise_target(x=[*levels, 999] * 10), "y")


def test_a_word_alone_removes_no_row():
    frame = pd.DataFrame({"x": np.arange(30) % 7, "y": ["yes", "no", "NA"] * 10})
    with pytest.raises(ValueError, match=r"'NA' is in 10 rows of the target 'y'.*--missing=NA"):
        learn_rules(frame, "y")
    assert learn_rules(frame, "y", missing="NA").classes == ("no", "yes")
    assert learn_rules(frame, "y", missing="none").classes == ("NA", "no", "yes")
    with pytest.raises(ValueError, match="'none' is not a number"):
        learn_rules(frame.assign(y=["none", *np.linspace(1, 2, 29).astype(str)]), "y")


def test_an_error_counts_all_invalid_cells():
    cells = [f"{value % 41}s" if value % 10 == 0 else str(value % 41) for value in range(500)]
    with pytest.raises(ValueError, match=r"Row 0, column 'x': '0s'.* 50 such cells"):
        learn_rules(pd.DataFrame({"x": cells, "y": 1.0}), "y")


def test_full_width_digits_are_numbers():
    frame = pd.DataFrame({"x": ["\uff11\uff12", "\uff13\uff0e\uff15", "7"], "y": 1.0})
    assert learn_rules(frame, "y").encode_inputs(frame)[:, 0].tolist() == [12, 3.5, 7]


def test_codes_in_new_rows():
    rules = learn_rules(pd.DataFrame({"x": np.linspace(-5, 25, 31), "y": 1.0}), "y")
    new_rows = pd.DataFrame({"x": [-99, 99, -9999]})
    assert_array_equal(rules.encode_inputs(new_rows)[:, 0], [-99, 99, 10])
    with pytest.raises(ValueError, match=r"'9999' may be a code.*--missing=9999"):
        rules.encode_inputs(pd.DataFrame({"x": [9999]}))

    older_document = {key: value for key, value in rules.to_json().items() if key != "all_codes"}
    older_rules = TableRules.from_json(TableRules.from_json(older_document).to_json())
    assert_array_equal(older_rules.encode_inputs(pd.DataFrame({"x": [-99, 99, 9999]}))[:, 0], [10, 99, 10])


def add_noise_target(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(y=np.random.default_rng(0).normal(size=len(frame)))


def test_a_repeated_code_above_bearings_is_an_error():
    frame = add_noise_target(bearing=np.r_[np.arange(0, 360, 3), [999] * 6])
    with pytest.raises(ValueError, match="999 is in 6 rows of 'bearing'"):
        learn_rules(frame, "y")


@pytest.mark.parametrize(
    "values", [np.r_[np.linspace(90, 92, 56), [99.9] * 4], np.resize([-9.0, 20, 22, 25], 60)]
)
def test_a_code_on_the_scale_of_its_column_is_data(values):
    frame = add_noise_target(x=values)
    assert_array_equal(learn_rules(frame, "y").encode_inputs(frame)[:, 0], values)


@pytest.mark.parametrize(
    "labels", [("3.10", "3.11", "3.9"), ("LAX", "NAN", "SYD"), ("60:20:20", "70:20:10", "80:10:10")]
)
def test_class_labels_keep_their_spelling(tmp_path, labels):
    pd.DataFrame({"x": np.arange(30) % 7, "y": labels * 10}).to_csv(tmp_path / "table.csv", index=False)
    rules = learn_rules(read_table(tmp_path / "table.csv"), "y", classify=True)
    assert (rules.classes, rules.row_count) == (labels, 30)


@pytest.mark.parametrize("convert", [lambda frame: frame, narwhals.from_native], ids=["polars", "narwhals"])
def test_lazy_frames_give_the_same_model(convert):
    frame = simulate_typed_table()
    lazy_frame = convert(polars.from_pandas(frame).lazy())
    pd.testing.assert_frame_equal(compute_features(lazy_frame), compute_features(frame))
    X, model = frame.drop(columns="y"), elmx.ELMRegressor(20, alpha=1.0, random_state=0)
    expected = model.fit(X, frame["y"]).predict(X)
    assert_allclose(model.fit(lazy_frame.drop("y"), frame["y"]).predict(lazy_frame.drop("y")), expected)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_periods_and_intervals_are_written_as_text(tmp_path, suffix):
    months, bands = pd.period_range("2020-01", periods=2, freq="M"), pd.cut([1, 7], [0, 5, 10])
    path = tmp_path / f"table.{suffix}"
    elmx.io.tables.write_batches(path, pd.DataFrame({"month": months, "band": bands, "x": [1.5, 2.5]}))
    expected = {"month": ["2020-01", "2020-02"], "band": ["(0, 5]", "(5, 10]"], "x": [1.5, 2.5]}
    assert read_table(path).to_dict("list") == expected


def test_a_prediction_file_keeps_missing_tokens_and_percentages(tmp_path):
    path, output_path = tmp_path / "table.csv", tmp_path / "out.csv"
    frame = add_noise_target(
        coats=np.resize(["1", "2", "-", "3", "NA", "missing", "4.5"], 60), load=np.resize(["5%", "10.5%"], 60)
    )
    frame.to_csv(path, index=False)
    model = elmx.TableModel("elm", n_hidden=10).fit(path, "y")
    model.write_predictions(path, output_path)
    written = pd.read_csv(output_path, keep_default_na=False)
    assert written[["coats", "load"]].to_dict("list") == frame[["coats", "load"]].to_dict("list")
    assert_allclose(model.predict(path), model.predict(read_table(path)))


def test_a_total_that_rises_with_the_year_is_not_a_row_counter():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"year": np.arange(1970, 2020), "x": rng.normal(size=50), "y": rng.exponential(size=50).cumsum()}
    )
    assert elmx.TableModel("elm").fit(frame, "y").rules_.input_names == ["year", "x"]


def test_a_monotonic_response_to_evenly_spaced_doses_is_not_a_leak():
    doses = np.arange(5, 155, 5)
    response = 2 * doses + np.resize([0, 1.5], 30)
    frame = pd.DataFrame({"dose": doses, "x": np.random.default_rng(0).normal(size=30), "y": response})
    assert elmx.TableModel("elm").fit(frame, "y").rules_.input_names == ["dose", "x"]


@pytest.mark.parametrize(
    ("name", "is_time"),
    [
        *((name, False) for name in ("secondary_voltage", "centimeters", "days_cured", "sentiment")),
        *((name, True) for name in ("timestamp", "DateTime", "saleYear", "elapsed_s", "seconds", "t")),
    ],
)
def test_only_a_table_sorted_by_a_time_is_a_time_series(name, is_time):
    rng = np.random.default_rng(0)
    values = np.sort(rng.uniform(0, 14, 200))
    X, Y = pd.DataFrame({name: values}), pd.DataFrame({"y": values + rng.normal(size=200)})
    assert is_time_series(X, Y, is_classification=False) is is_time
