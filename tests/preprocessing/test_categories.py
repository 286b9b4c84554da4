import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elmx.data.cell_status import CellStatus
from elmx.preprocessing import CategoricalEncoder, NumericEncoder, TableEncoder


def make_column(*values, dtype=object):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def test_categories_match_across_case_spacing_and_unicode_forms(fit_encoding):
    encode = fit_encoding(make_column(*["North Gate"] * 9, *["Café"] * 8, *["A1"] * 7, "north gate ", "CAFÉ"))
    assert encode.feature_names == ["c=North Gate", "c=Café", "c=A1"]
    others = make_column(" NORTH\u00a0 gate", unicodedata.normalize("NFD", "café"), "\uff21\uff11")
    assert_array_equal(encode(others), np.eye(3))


def test_frequent_case_variants_are_separate_categories(fit_encoding):
    encode = fit_encoding(make_column(*["A"] * 20, *["a"] * 10, *["b"] * 5, *["b "] * 5))
    assert encode.column_encoders[0].vocabulary.values == ("A", "a", "b")
    assert_array_equal(encode(make_column("A ", " a", "B")), np.eye(3))


def test_categories_keep_their_type_and_match_equal_numbers(fit_encoding):
    encode = fit_encoding(make_column(30, 30, 30, 10, 10, 20, dtype="category"))
    assert encode.column_encoders[0].vocabulary.values == (30, 10, 20)
    for new_rows in (
        make_column(30, 10, 20, dtype=float),
        make_column("30", "10.0", "2e1"),
        np.array([[30], [10], [20]]),
    ):
        assert_array_equal(encode(new_rows), np.eye(3))


def test_padded_codes_are_categories_even_when_read_back_as_numbers(fit_encoding):
    encode = fit_encoding(make_column("007", "007", "007", "010", "010", "100"))
    assert_array_equal(encode(make_column(7, 10, 100, dtype=int)), np.eye(3))


def test_unseen_and_missing_values_map_to_the_default_category(fit_encoding):
    encode = fit_encoding(make_column(*"aaaabbbccc"), [0, 0, 0, 0, 5, 5, 5, 9, 9, 9])
    assert_array_equal(encode(make_column("new", None, " ")), encode(make_column(*"bbb")))
    status = encode.columns.encoder.find_status(make_column("new", None, "a"), np.array([0]))
    assert status[:, 0].tolist() == [CellStatus.UNSEEN_INDICATOR, CellStatus.NOVEL, CellStatus.PRESENT]


def test_format_1_encoder_gives_zeros_for_an_unseen_category():
    encoder = TableEncoder((CategoricalEncoder.from_categories("ab"), NumericEncoder(4.0)))
    features = encoder.encode(pd.DataFrame({"c": ["b", "z", None], "x": [1, None, 3]}))
    assert_array_equal(features, [[0, 1, 1], [0, 0, 4], [0, 0, 3]])


def simulate_stores(row_count=3000, store_count=500, seed=0):
    rng = np.random.default_rng(seed)
    store = rng.integers(store_count, size=row_count)
    table = pd.DataFrame({"store": [f"s{number}" for number in store], "x": rng.normal(size=row_count)})
    return table, store, rng.normal(size=store_count)[store], rng


def compute_correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


@pytest.mark.parametrize("inputs", [["store"], ["store", "x"]])
def test_out_of_fold_target_encoding_keeps_signal_without_leakage(fit_encoding, inputs):
    table, _, effect, rng = simulate_stores()
    noise = rng.normal(size=len(table))
    encode = fit_encoding(table[inputs], effect + noise)
    assert encode.feature_names[0] == "store (target mean 1)"
    assert compute_correlation(encode.training_features[:, 0], effect) > 0.8
    assert abs(compute_correlation(encode.training_features[:, 0], noise)) < 0.06
    assert compute_correlation(encode(table[inputs])[:, 0], noise) > 0.12  # as it would be without folds


def test_target_encoding_does_not_leak_between_replicates(fit_encoding):
    table, _, _, rng = simulate_stores(1000)
    y = rng.normal(size=1000).repeat(3)
    assert (
        abs(compute_correlation(fit_encoding(table.loc[table.index.repeat(3)], y).training_features[:, 0], y))
        < 0.1
    )


def test_target_encoding_does_not_leak_within_a_group(fit_encoding):
    table, store, effect, _ = simulate_stores()
    assert np.ptp(fit_encoding(table, effect, groups=store // 2).training_features[:, 0]) == 0


def test_target_encoding_does_not_leak_within_a_time_block(fit_encoding):
    table, store, effect, _ = simulate_stores()
    order = np.argsort(store, kind="stable")
    features = fit_encoding(table.iloc[order], effect[order], groups="time").training_features[:, 0]
    assert np.isclose(features, effect.mean()).mean() > 0.98


def test_identifier_values_are_not_stored_in_the_encoder(fit_encoding):
    encode = fit_encoding(make_column(*(f"patient {number}" for number in range(200))))
    assert np.ptp(encode.training_features) == 0
    assert "patient" not in str(encode.columns.to_json())


@pytest.mark.parametrize(("class_count", "feature_count"), [(2, 1), (3, 3), (30, 8)])
def test_classes_give_a_bounded_number_of_features(fit_encoding, class_count, feature_count):
    table, store, _, _ = simulate_stores()
    labels = np.array([f"class {number % class_count}" for number in store])
    encoded = fit_encoding(table[["store"]], labels, is_classification=True).training_features
    assert encoded.shape[1] == feature_count
    assert max(abs(compute_correlation(feature, labels == "class 1")) for feature in encoded.T) > 0.15


def test_target_encoding_is_invariant_to_weight_scale(fit_encoding):
    table, _, effect, rng = simulate_stores()
    weights = rng.random(len(table))
    assert_allclose(
        fit_encoding(table, effect, weights).training_features,
        fit_encoding(table, effect, weights / 1e6).training_features,
    )


def test_missing_target_raises(fit_encoding):
    with pytest.raises(ValueError, match="y contains NaN"):
        fit_encoding(make_column(*"abcabc"), [1, 2, np.nan, 4, 5, 6])
