import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elmx
from elmx.backends import get_array_backend
from tests.support.reference import simulate

X, _ = simulate(900, inputs=3)
CODES = (X[:, 0] > 0.5) + 1 * (X[:, 1] > 0.6)
TEXT_LABELS = np.array(["低", "mid", "high"])[CODES]


@pytest.mark.parametrize(
    "class_name", ["ELMClassifier", "FWKELMClassifier", "KernelELMClassifier", "AutoELMClassifier"]
)
@pytest.mark.slow
def test_labels_and_probabilities_agree(backend, class_name):
    settings = {"effort": 0.1} if class_name == "AutoELMClassifier" else {}
    model = getattr(elmx, class_name)(random_state=0, **settings).fit(X[:600], TEXT_LABELS[:600])
    probabilities = model.predict_proba(X[600:])
    assert model.score(X[600:], TEXT_LABELS[600:]) > 0.9
    assert probabilities.min() > 0
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X[600:]))


def test_probabilities_track_the_true_frequencies():
    rng = np.random.default_rng(0)
    true_probability = rng.random((20_000, 1))
    model = elmx.ELMClassifier(20, random_state=0).fit(
        true_probability, rng.random(20_000) < true_probability[:, 0]
    )
    assert_allclose(model.predict_proba([[0.1], [0.5], [0.8]])[:, 1], [0.1, 0.5, 0.8], atol=0.03)


CLASSIFIERS = [
    elmx.ELMClassifier(random_state=0),
    elmx.FWKELMClassifier(100, random_state=0),
    elmx.KernelELMClassifier(random_state=0),
    elmx.AutoELMClassifier(0.4, random_state=0),
]


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("logit_scale", [1, 30])
def test_confidence_matches_accuracy(model, logit_scale):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3600, 3))
    labels = (logit_scale * inputs + rng.gumbel(size=inputs.shape)).argmax(axis=1)
    probabilities = model.fit(inputs[:600], labels[:600]).predict_proba(inputs[600:])
    is_correct = probabilities.argmax(axis=1) == labels[600:]
    assert probabilities.max(axis=1).mean() == pytest.approx(is_correct.mean(), abs=0.05)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_uninformative_features_give_the_class_priors(model):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 500, p=[0.6, 0.38, 0.02])
    probabilities = model.fit(rng.normal(size=(500, 3)), labels).predict_proba(rng.normal(size=(500, 3)))
    assert_allclose(probabilities.mean(axis=0), np.bincount(labels) / 500, atol=0.03)


def test_device_labels_stay_on_the_device(device):
    model = elmx.ELMClassifier(60).fit(device.asarray(X), device.asarray(CODES))
    assert get_array_backend(model.predict(device.asarray(X))) is device
    assert get_array_backend(model.predict_proba(device.asarray(X))) is device


def test_class_weights_are_sample_weights():
    def compute_outputs(class_weight, sample_weight=None):
        model = elmx.ELMClassifier(30, class_weight=class_weight, random_state=0)
        return model.fit(X, CODES, sample_weight).decision_function(X)

    assert_allclose(compute_outputs({2: 5}), compute_outputs(None, np.where(CODES == 2, 5, 1)), atol=1e-8)
    assert_allclose(
        compute_outputs("balanced"), compute_outputs(None, (300 / np.bincount(CODES))[CODES]), atol=1e-8
    )


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, X[:, 0], "Unknown label type"),
        ({}, np.where(CODES, TEXT_LABELS.astype(object), None), "with no NaN; got None"),
        ({}, np.c_[CODES, CODES], "1d array"),
        ({"class_weight": {7: 2}}, CODES, r"class_weight names \[7\]"),
    ],
)
def test_invalid_labels_are_refused(settings, y, message):
    with pytest.raises(ValueError, match=message):
        elmx.ELMClassifier(**settings).fit(X, y)
