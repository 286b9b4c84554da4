"""Probability calibration, against an independent optimizer and on degenerate samples."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax

from elmx.data.batch import Batch
from elmx.uncertainty.probability_calibration import (
    compute_probabilities,
    fit_calibrator,
    fit_logit_coefficients,
)


def create_one_hot_batch(labels, class_count, weights=None):
    return Batch(np.empty((len(labels), 0)), np.eye(class_count)[labels], weights)


def test_coefficients_minimize_log_loss_and_are_nonnegative():
    rng = np.random.default_rng(0)
    terms, weights = rng.normal(size=(3, 2000, 4)), rng.uniform(0.5, 1.5, 2000)
    labels = (np.tensordot([2, 0.5, -1], terms, 1) + rng.gumbel(size=(2000, 4))).argmax(axis=1)

    def compute_loss(coefficients):
        return -weights @ log_softmax(np.tensordot(coefficients, terms, 1), axis=1)[np.arange(2000), labels]

    expected = minimize(compute_loss, np.ones(3), bounds=[(0, None)] * 3).x
    actual = fit_logit_coefficients(terms, create_one_hot_batch(labels, 4, weights), np.ones(3), 1e-6, 0)
    assert_allclose(actual, expected, atol=0.01)
    assert actual[2] == 0


@pytest.mark.parametrize("row_count", [4, 40, 4000])
def test_confidence_on_separable_classes_grows_with_row_count(row_count):
    sample = create_one_hot_batch(np.arange(row_count) % 2, 2)
    wrong_class_probability = compute_probabilities(
        np, fit_calibrator(sample, sample.Y), np.array([[1.0, 0.0]])
    )[0, 1]
    assert 0.2 / row_count < wrong_class_probability < 1 / row_count


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(2, 5), st.floats(-3, 3), st.integers(0, 1000))
def test_calibrator_preserves_the_argmax(row_count, class_count, signal, seed):
    rng = np.random.default_rng(seed)
    sample = create_one_hot_batch(rng.integers(class_count, size=row_count), class_count)
    calibrator = fit_calibrator(sample, signal * sample.Y + rng.normal(size=sample.Y.shape))
    outputs = rng.normal(size=(50, class_count)) * 10 ** rng.uniform(-3, 8, (50, 1))
    probabilities = compute_probabilities(np, calibrator, outputs)
    assert_array_equal(probabilities.argmax(axis=1), outputs.argmax(axis=1))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.min() > 0
