"""Simulated problems on which every implementation fits the same model: one sigmoid layer, and one α."""

from functools import cached_property, lru_cache

import numpy as np
from sklearn.metrics import r2_score

import elmx
from benchmarks import baselines
from elmx.backends import to_host
from tests.support.reference import TOLERANCE, difference, random_layer, simulate

_TEST_ROW_COUNT = 2000


class Job:
    def __init__(self, row_count, node_count, feature_count=8, target_count=4):
        self.X, self.Y = simulate(row_count, feature_count, target_count)
        self.unseen, self.actual = simulate(_TEST_ROW_COUNT, feature_count, target_count, seed=1)
        W, self.b = random_layer(feature_count, node_count)
        self.W = W * min(1, np.sqrt(8 / feature_count))  # many inputs would saturate the nodes

    def create_model(self, **settings):
        shared_settings = {
            "init": (self.W, self.b),
            "alpha": baselines.ALPHA,
            "scaling": None,
            "fit_intercept": False,
        }
        return elmx.ELMRegressor(**shared_settings | settings)

    @cached_property
    def _float64_predictions(self):
        return self.create_model(precision="float64").fit(self.X, self.Y).predict(self.unseen)

    def evaluate_accuracy(self, predict, same_model=True):
        """Return the test R², after checking that the implementation fitted the same model."""
        predictions = to_host(predict(self.unseen)).reshape(self.actual.shape)
        assert not same_model or difference(predictions, self._float64_predictions) <= TOLERANCE["auto"]
        return {"Test R²": f"{r2_score(self.actual, predictions):.4f}"}


get_job = lru_cache(maxsize=1)(Job)


def format_job_title(row_count, node_count, feature_count=8, target_count=4):
    nondefault_sizes = [f"{feature_count} inputs"] * (feature_count != 8) + [
        f"{target_count} output{'s' * (target_count > 1)}"
    ] * (target_count != 4)
    return ", ".join([f"{row_count:,} × {node_count:,}", *nondefault_sizes])


def describe_solver(model):
    return {"Solver": f"{model.solver_}, {model.precision_}"}
