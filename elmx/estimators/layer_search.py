"""`score_layers`: the objective function of a swarm or genetic search over hidden layers."""

from dataclasses import replace
from typing import Any

import numpy as np

from elmx.backends import (
    Array,
    Backend,
    gather_rows,
    get_array_backend,
    get_host_backend,
    resolve_backend,
    to_host,
)
from elmx.backends.tensors import export_tensor, import_tensor, is_tensor
from elmx.core.activations import DENSE_ACTIVATIONS
from elmx.core.layer_population import PopulationProblem, compute_population_errors
from elmx.core.network import subtract_outputs
from elmx.core.ridge_problem import SolverOptions
from elmx.data.batch import Batch, require_finite
from elmx.data.conversion import get_column_names, reorder_columns
from elmx.data.dataset import ArrayDataset
from elmx.data.profile import DataProfile
from elmx.estimators.input_validation import convert_numbers, require_column_count, validate_batch
from elmx.estimators.parameter_validation import (
    validate_choice,
    validate_flag,
    validate_number,
    validate_pair,
    validate_scaling,
)
from elmx.training.single_layer import RandomLayerTrainer


def score_layers(
    X: Any,
    Y: Any,
    W: Any,
    b: Any,
    validation: tuple[Any, Any],
    alpha: float = 1e-3,
    scaling: str | None = None,
    fit_intercept: bool = False,
    *,
    activation: str = "sigmoid",
    backend: str | None = None,
) -> Any:
    """Fit an ELM for each of k candidate hidden layers, and return each one's validation RMSE.

    Candidate i is `ELMRegressor(init=(W[i], b[i]))` with the same settings. The candidates are fitted
    together, by batched products and solves. One that is too ill-conditioned for the normal equations, as
    many are with `alpha=0`, is fitted alone by QR, which is slower.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training inputs, which must be finite numbers.
    Y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The training targets.
    W : array-like of shape (k, n_features, n_hidden)
        The input weights of each candidate. They act on the scaled inputs.
    b : array-like of shape (k, n_hidden)
        The biases of each candidate.
    validation : tuple of (X, Y)
        The rows to score.
    alpha : float, default=1e-3
        The ridge penalty. 0 gives the pseudo-inverse.
    scaling : str, optional
        "minmax", "mapminmax", "standard" or "robust", as in `ELMRegressor` with `random_state=0`.
    fit_intercept : bool, default=False
        Whether to fit an unpenalized intercept.
    activation : str, default="sigmoid"
        As in `ELMRegressor`.
    backend : {"numpy", "cupy", "jax"}, optional
        The default follows `use_backend`, then `ELMX_BACKEND`, then the input.

    Returns
    -------
    rmse : array of shape (k,)
        Over all the outputs, in the targets' own units, and on the device of X or else of W. It is infinite
        for a candidate whose weights or predictions are not finite.

    Examples
    --------
    >>> import numpy as np
    >>> import elmx
    >>> rng = np.random.default_rng(0)
    >>> X, W, b = rng.random((200, 3)), rng.normal(size=(30, 3, 10)), rng.normal(size=(30, 10))
    >>> y = np.sin(X.sum(axis=1))
    >>> rmse = elmx.score_layers(X[:150], y[:150], W, b, validation=(X[150:], y[150:]))
    >>> rmse.shape, bool(rmse.min() < 0.05)
    ((30,), True)
    """
    tensor = next(filter(is_tensor, (X, W)), None)
    arrays = X, Y, W, b, *validate_pair("validation", validation)
    X, Y, W, b, X_valid, Y_valid = (import_tensor(array, backend) for array in arrays)
    training, held_out = _validate_rows(X, Y, X_valid, Y_valid)
    W, b = _validate_population(W, b, training.X.shape[1])
    alpha = validate_number("alpha", alpha, allow_zero=True)
    trainer = RandomLayerTrainer(
        node_count=W.shape[2],
        activation=validate_choice("activation", activation, DENSE_ACTIVATIONS),
        given_weights=(np.zeros(W.shape[1:]), np.zeros(W.shape[2])),
        scaling=validate_scaling(scaling, "minmax"),
        fit_intercept=validate_flag("fit_intercept", fit_intercept),
        alpha=alpha,
        solver_options=SolverOptions("pinv"),  # it solves only what the normal equations could not
        seed=0,
    )
    device_array = W if get_array_backend(training.X) is get_host_backend() else training.X
    selected, output_backend = resolve_backend(backend, device_array), get_array_backend(device_array)
    with output_backend.scope(device_array), selected.scope(device_array, training.X):
        errors = _compute_errors(selected, trainer, alpha, training, held_out, W, b)
        rmse = output_backend.asarray(np.sqrt(errors / held_out.Y.size))
    return rmse if tensor is None else export_tensor(rmse, tensor)


def _compute_errors(
    backend: Backend,
    trainer: RandomLayerTrainer,
    alpha: float,
    training: Batch,
    validation: Batch,
    W: Array,
    b: Array,
) -> np.ndarray:
    """Return each candidate's validation sum of squared errors, on the host."""
    profile = trainer.compute_profile(backend, ArrayDataset(training))
    layer, fixed_intercept, *_ = trainer.initialize_layer(backend, ArrayDataset(training), profile)
    target_offset = profile.sample.Y.mean(axis=0) if fixed_intercept is None else fixed_intercept
    training, validation = (batch.map(backend.cache_on_device) for batch in (training, validation))
    problem = PopulationProblem(layer, training, validation, alpha, trainer.fit_intercept, target_offset)
    errors = compute_population_errors(backend, problem, W, b)

    def score_candidate(index: int) -> float:
        weights, biases = (gather_rows(array, slice(index, index + 1))[0].astype(float) for array in (W, b))
        if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
            return np.inf
        return _fit_and_score(backend, replace(trainer, given_weights=(weights, biases)), problem, profile)

    unsolved_indices = np.flatnonzero(np.isnan(errors)).tolist()
    errors[unsolved_indices] = backend.map(score_candidate, unsolved_indices)
    return np.where(np.isnan(errors), np.inf, errors)


def _fit_and_score(
    backend: Backend, trainer: RandomLayerTrainer, problem: PopulationProblem, profile: DataProfile
) -> float:
    """Return the validation sum of squared errors of one layer, fitted as an estimator fits it."""
    try:
        networks = trainer.train(backend, ArrayDataset(problem.training), profile).networks
    except ValueError:  # the activations overflow; the rows and the parameters are already validated
        return np.inf
    return float(np.square(to_host(subtract_outputs(networks, backend, problem.validation).Y)).sum())


def _validate_rows(X: Any, Y: Any, X_valid: Any, Y_valid: Any) -> tuple[Batch, Batch]:
    """Return the training and the validation rows. The profile checks the values of the training rows."""
    training = _convert_rows(X, Y)
    try:
        held_out = _convert_rows(_align_columns(X_valid, X), _align_columns(Y_valid, Y))
        for name, table, training_table in (("X", held_out.X, training.X), ("Y", held_out.Y, training.Y)):
            require_column_count(name, table.shape[1], training_table.shape[1])
            require_finite(table, name, None)
    except ValueError as error:
        raise ValueError(f"validation: {error}") from error
    return training, held_out


def _convert_rows(X: Any, Y: Any) -> Batch:
    if Y is None:
        raise ValueError("Y must hold the targets; got None.")
    batch = validate_batch(X, Y, None, is_classification=False)
    return batch._replace(X=convert_numbers(batch.X, "X"))


def _align_columns(table: Any, training_table: Any) -> Any:
    names = get_column_names(training_table)
    return reorder_columns(table, names and list(map(str, names)))


def _validate_population(W: Any, b: Any, feature_count: int) -> tuple[Array, Array]:
    W, b = convert_numbers(W, "W"), convert_numbers(b, "b")
    if W.ndim != 3 or W.shape[1] != feature_count or 0 in W.shape:
        raise ValueError(
            f"W must have shape (candidates, {feature_count} features, nodes), with at least one candidate "
            f"and one node; got {W.shape}."
        )
    if b.shape != W.shape[::2]:
        raise ValueError(f"b must have shape (candidates, nodes) = {W.shape[::2]}, as W does; got {b.shape}.")
    return W, b
