"""LightGBM and CatBoost at their defaults, each with its own handling of categories and missing values."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

_QUIET = {"verbose": 0, "allow_writing_files": False}
_ONE_HOT = {"one_hot_max_size": 255}


class _PerTargetRegressor(RegressorMixin, BaseEstimator):
    """scikit-learn's MultiOutputRegressor would turn the categories into plain numbers."""

    def __init__(self, create_model):
        self.create_model = create_model

    def fit(self, X, Y):
        self.models_ = [self.create_model().fit(X, y) for y in np.reshape(np.asarray(Y), (len(X), -1)).T]
        return self

    def predict(self, X):
        return np.column_stack([model.predict(X) for model in self.models_])


class _CatBoost(BaseEstimator):
    """Pass categorical columns as integer codes, since CatBoost refuses NaN in them."""

    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        self.model.fit(self._encode_categories(X), y, cat_features=list(X.select_dtypes("category")))
        return self

    def predict(self, X):
        return self.model.predict(self._encode_categories(X))

    @staticmethod
    def _encode_categories(X):
        return X.assign(**{name: X[name].cat.codes for name in X.select_dtypes("category")})


class _CatBoostClassifier(ClassifierMixin, _CatBoost):
    @property
    def classes_(self):
        return self.model.classes_

    def fit(self, X, y):
        if y.nunique() > 2:  # by default it encodes each category once for each class, which takes minutes
            self.model.set_params(**_ONE_HOT)
        return super().fit(X, y)

    def predict(self, X):
        return super().predict(X).ravel()

    def predict_proba(self, X):
        return self.model.predict_proba(self._encode_categories(X))


def create_lightgbm(random_state):
    from lightgbm import LGBMRegressor

    return _PerTargetRegressor(lambda: LGBMRegressor(random_state=random_state, verbose=-1))


def create_large_lightgbm(random_state):
    from lightgbm import LGBMRegressor

    return LGBMRegressor(n_estimators=1500, num_leaves=255, random_state=random_state, verbose=-1)


def create_lightgbm_classifier(random_state):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(random_state=random_state, verbose=-1)


def create_catboost(random_state):
    from catboost import CatBoostRegressor

    return _PerTargetRegressor(lambda: _CatBoost(CatBoostRegressor(random_seed=random_state, **_QUIET)))


def create_one_hot_catboost(random_state):
    """On the large tables this is three times as fast as its default encoding, and at least as accurate."""
    from catboost import CatBoostRegressor

    return _CatBoost(CatBoostRegressor(random_seed=random_state, **_ONE_HOT, **_QUIET))


def create_catboost_joint(random_state):
    """One model for all the outputs. It cannot encode a category by several targets, so it uses one-hot."""
    from catboost import CatBoostRegressor

    settings = {"loss_function": "MultiRMSE", "random_seed": random_state} | _ONE_HOT
    model = _CatBoost(CatBoostRegressor(**settings, **_QUIET))
    return TransformedTargetRegressor(model, transformer=StandardScaler(), check_inverse=False)


def create_catboost_classifier(random_state):
    from catboost import CatBoostClassifier

    return _CatBoostClassifier(CatBoostClassifier(random_seed=random_state, **_QUIET))
