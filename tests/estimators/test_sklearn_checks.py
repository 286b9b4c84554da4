"""Every estimator passes scikit-learn's checks, with no expected failure."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmx

pytestmark = pytest.mark.slow


@parametrize_with_checks(
    [
        elmx.ELMRegressor(),
        elmx.ELMClassifier(),
        elmx.FWKELMRegressor(),
        elmx.FWKELMRegressor(60, weighting="learned"),
        elmx.FWKELMClassifier(),
        elmx.KernelELMRegressor(),
        elmx.KernelELMRegressor(weighting="fitted"),
        elmx.KernelELMClassifier(),
        elmx.ELMRegressorCV((20, 60)),
        elmx.ELMEnsembleRegressor(n_members=2),
        elmx.ELMEnsembleRegressor(n_members=2, method="boost"),
        elmx.AutoELMRegressor(effort=0.2),
        elmx.AutoELMClassifier(effort=0.2),
    ]
)
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)
