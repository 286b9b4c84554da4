from . import datasets as datasets, export as export, plots as plots, report as report
from ._version import __version__ as __version__
from .analysis.cross_validation import compare as compare, repeated_scores as repeated_scores
from .analysis.importance import importances as importances
from .analysis.response_curves import response_curves as response_curves
from .backends import (
    Backend as Backend,
    BackendUnavailableError as BackendUnavailableError,
    get_backend as get_backend,
    register_backend as register_backend,
    use_backend as use_backend,
)
from .estimators.auto import AutoELMClassifier as AutoELMClassifier, AutoELMRegressor as AutoELMRegressor
from .estimators.baseline import (
    BaselineClassifier as BaselineClassifier,
    BaselineRegressor as BaselineRegressor,
)
from .estimators.cv import ELMRegressorCV as ELMRegressorCV
from .estimators.elm import ELMClassifier as ELMClassifier, ELMRegressor as ELMRegressor
from .estimators.ensemble import ELMEnsembleRegressor as ELMEnsembleRegressor
from .estimators.fwkelm import FWKELMClassifier as FWKELMClassifier, FWKELMRegressor as FWKELMRegressor
from .estimators.kernel import (
    KernelELMClassifier as KernelELMClassifier,
    KernelELMRegressor as KernelELMRegressor,
)
from .estimators.layer_search import score_layers as score_layers
from .io.serialization.archive import ModelFileError as ModelFileError
from .loading import load as load
from .metrics import score_table as score_table
from .table_model.model import TableModel as TableModel
