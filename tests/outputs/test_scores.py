import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

import elmx
from elmx.metrics import METRICS, score_batches
from elmx.table_model.splits import generate_splits, make_validation_mask

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
ACTUAL = RNG.uniform(1, 9, (200, 2))
PREDICTED = 1.1 * ACTUAL + RNG.standard_normal(ACTUAL.shape)
CLASSES = np.array(["a", "b", "c"])
PROBABILITIES = RNG.dirichlet([1, 1, 1], 200)
LABELS = np.array([RNG.choice(CLASSES, p=row) for row in PROBABILITIES])


def test_regression_metrics_match_their_definitions():
    a, p = ACTUAL[:, 1], PREDICTED[:, 1]
    ratios = np.array([np.corrcoef(a, p)[0, 1], p.std() / a.std(), p.mean() / a.mean()])
    expected = {
        "r2": metrics.r2_score(a, p),
        "rmse": np.sqrt(np.mean((p - a) ** 2)),
        "mae": np.mean(abs(p - a)),
        "nse": 1 - np.sum((p - a) ** 2) / np.sum((a - a.mean()) ** 2),
        "kge": 1 - np.sqrt(np.sum((ratios - 1) ** 2)),
        "r": ratios[0],
        "bias": np.mean(p - a),
        "mape": np.mean(abs(p / a - 1)),
        "cv_rmse": np.sqrt(np.mean((p - a) ** 2)) / a.mean(),
    }
    assert elmx.score_table(ACTUAL, PREDICTED, measures="all").loc["y2"].to_dict() == pytest.approx(expected)
    assert list(elmx.score_table(a, p)) == ["r2", "rmse", "mae"]
    assert list(elmx.score_table(a, p, measures=["kge", "r2"])) == ["kge", "r2"]


def test_classification_metrics_match_scikit_learn():
    predicted_labels = CLASSES[PROBABILITIES.argmax(axis=1)]
    expected = [
        metrics.accuracy_score(LABELS, predicted_labels),
        metrics.balanced_accuracy_score(LABELS, predicted_labels),
        metrics.log_loss(LABELS, PROBABILITIES),
        metrics.roc_auc_score(LABELS, PROBABILITIES, multi_class="ovr"),
        metrics.f1_score(LABELS, predicted_labels, average="macro"),
    ]
    assert_allclose(elmx.score_table(LABELS, PROBABILITIES, classes=CLASSES, measures="all"), [expected])


def test_f1_of_two_classes_is_that_of_the_second():
    probabilities = np.eye(2)[[0, 0, 0, 1, 1]]
    scores = elmx.score_table([0, 0, 0, 0, 1], probabilities, classes=[0, 1], measures="f1")
    assert scores["f1"].item() == pytest.approx(metrics.f1_score([0, 0, 0, 0, 1], [0, 0, 0, 1, 1]))


@pytest.mark.parametrize("case", [(ACTUAL + 1e7, PREDICTED + 1e7, None), (LABELS, PROBABILITIES, CLASSES)])
def test_batched_scores_equal_unbatched_scores(case):
    actual, predicted, classes = case
    batches = zip(*(np.split(array, [1, 1, 70]) for array in (actual, predicted)), strict=True)
    expected = score_batches([(actual, predicted)], None, classes)
    pd.testing.assert_frame_equal(score_batches(batches, None, classes), expected, rtol=1e-9)


def test_auc_of_many_batches_uses_a_uniform_sample(monkeypatch):
    monkeypatch.setattr("elmx.metrics._MAX_AUC_SAMPLE_VALUES", 3000)
    batches = [(LABELS, PROBABILITIES)] * 10 + [(LABELS, 0.5 - PROBABILITIES / 2)] * 10
    expected = score_batches([tuple(map(np.concatenate, zip(*batches, strict=True)))], None, CLASSES)
    assert_allclose(score_batches(batches, None, CLASSES)["auc"], expected["auc"], atol=0.04)


def test_undefined_metrics_are_nan():
    scores = elmx.score_table([[0.1, 0], [0.1, -1], [0.1, 1]], np.ones((3, 2)), measures="all")
    undefined = [set(row.index[row.isna()]) for _, row in scores.iterrows()]
    assert undefined == [{"r2", "nse", "kge", "r"}, {"kge", "r", "mape", "cv_rmse"}]


def test_mean_prediction_has_the_conventional_kge():
    mean = np.broadcast_to(ACTUAL.mean(axis=0), ACTUAL.shape)
    assert_allclose(elmx.score_table(ACTUAL, mean, measures="kge"), 1 - np.sqrt(2))


def test_unknown_label_counts_as_misclassified():
    scores = elmx.score_table(["c", "new"], [[0, 0, 1.0], [0, 0, 1.0]], classes=CLASSES).iloc[0]
    assert scores["accuracy"] == scores["balanced_accuracy"] == 0.5
    assert scores["log_loss"] > 10


@pytest.mark.parametrize(
    ("name", "mean", "std", "text"),
    [
        ("r2", 0.9981, 0.0002, "0.998 ± 0.000"),
        ("r2", -61.2, 123.4, "-61 ± 123"),
        ("r2", np.nan, np.nan, "undefined"),
        ("rmse", 4.0, 0.0321, "4.00 ± 0.03"),
        ("rmse", 12345.6, 78.9, "12,346 ± 79"),
        ("rmse", 2e-9, 0.0, "2e-09 ± 0"),
        ("mape", 0.1234, np.nan, "12.3%"),
    ],
)
def test_mean_and_std_have_the_same_decimals(name, mean, std, text):
    assert METRICS[name].format_mean_and_std(mean, std) == text


def test_unknown_metric_error_names_it():
    with pytest.raises(ValueError, match="no measure 'auc'"):
        elmx.score_table(ACTUAL, PREDICTED, measures=["auc"])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.integers(2, 9), min_size=3, max_size=15),
    max_splits=st.integers(1, 12),
    test_size=st.floats(0.05, 0.6),
    split=st.sampled_from(["random", "time"]),
)
def test_splits_keep_groups_disjoint(sizes, max_splits, test_size, split):
    groups = np.repeat([f"site {99 - index}" for index in range(len(sizes))], sizes)
    mask = make_validation_mask(len(groups), test_size, split, 0, groups)
    splits = [
        named_split[1:]
        for named_split in generate_splits(len(groups), max_splits, test_size, split, 0, groups)
    ]
    assert 1 <= len(splits) <= max_splits
    for training_indices, validation_indices in [*splits, (np.flatnonzero(~mask), np.flatnonzero(mask))]:
        assert len(training_indices)
        assert len(validation_indices)
        assert not set(groups[training_indices]) & set(groups[validation_indices])
        assert split == "random" or training_indices.max() < validation_indices.min()


def test_few_groups_give_leave_one_group_out():
    years = np.repeat([2016.0, 2017.0, 2018.0, 2019.0], 3)
    assert [split.name for split in generate_splits(12, 10, 0.3, "random", 0, years)] == [
        "2016",
        "2017",
        "2018",
        "2019",
    ]
    assert [split.name for split in generate_splits(12, 10, 0.5, "time", 0, years)] == ["2018", "2019"]


def test_time_splits_cover_the_last_rows_once():
    splits = list(generate_splits(100, 4, 0.4, "time", 0))
    assert np.concatenate([split.validation_indices for split in splits]).tolist() == list(range(60, 100))
    assert [(split.name, len(split.training_indices)) for split in splits[:2]] == [
        ("rows 61–70", 60),
        ("rows 71–80", 70),
    ]
