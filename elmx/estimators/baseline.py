"""The models that `compare` measures an ELM against."""

from dataclasses import dataclass

from elmx.estimators.base import Estimator, FitContext
from elmx.estimators.baseline_training import BASELINE_METHODS, BaselineTrainer
from elmx.estimators.classifier import Classifier
from elmx.estimators.docstrings import inherit_parameter_docs
from elmx.estimators.elm import ELMClassifier, ELMRegressor
from elmx.estimators.inputs import load_into_memory
from elmx.estimators.parameter_validation import validate_choice
from elmx.estimators.regressor import Regressor
from elmx.predictor import Predictor
from elmx.uncertainty.probability_calibration import ProbabilityCalibrator


@dataclass(repr=False, eq=False)
class _BaseBaseline(Estimator):
    method: str = "linear"

    def _describe_layer(self) -> str:
        return "learned"

    def _train(self, context: FitContext) -> tuple[Predictor, None]:
        method = validate_choice("method", self.method, BASELINE_METHODS)
        dataset = load_into_memory(context.backend, context.dataset, type(self).__name__)
        trainer = BaselineTrainer(method, context.seed, self._is_classifier)
        predictor, _ = context._replace(dataset=dataset).fit_model(trainer)
        return predictor._replace(calibrator=ProbabilityCalibrator() if self._is_classifier else None), None


@inherit_parameter_docs(ELMRegressor)
@dataclass(repr=False, eq=False)
class BaselineRegressor(_BaseBaseline, Regressor):
    """A model to compare an ELM with. It takes the same inputs, but trains on the host and has no guard.

    Parameters
    ----------
    method : {"bp", "linear", "mean"}, default="linear"
        Back-propagation (10 tanh nodes, and up to 1,000 L-BFGS steps), ridge regression, or a constant.

    Examples
    --------
    >>> import elmx
    >>> X, Y = elmx.datasets.building_energy()
    >>> elmx.BaselineRegressor("linear").fit(X[:500], Y[:500]).score(X[500:], Y[500:]) > 0.7
    True
    """


@inherit_parameter_docs(ELMClassifier)
@dataclass(repr=False, eq=False)
class BaselineClassifier(_BaseBaseline, Classifier):
    """The baselines for labels, with one logit per class.

    Parameters
    ----------
    method : {"bp", "linear", "mean"}, default="linear"
        Back-propagation, logistic regression, or the frequency of each class.

    Examples
    --------
    >>> import elmx
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> elmx.BaselineClassifier("linear").fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """
