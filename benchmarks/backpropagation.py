"""The baseline in the published claims: ten hidden nodes, trained by back-propagation (BP)."""

import warnings
from functools import cache

from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from elmx.estimators.baseline_training import BP_NODE_COUNT, BP_STEP_COUNT


def fit_network(X, Y, solver, step_count=BP_STEP_COUNT):
    network = MLPRegressor(
        hidden_layer_sizes=(BP_NODE_COUNT,),
        activation="tanh",
        solver=solver,
        learning_rate_init=0.01,
        max_iter=step_count,
        random_state=0,
    )
    model = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), network), transformer=StandardScaler(), check_inverse=False
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, Y)


@cache
def _compile_adam():
    import jax
    import jax.numpy as jnp

    def forward(weights, X):
        W, b, V, c = weights
        return jnp.tanh(X @ W + b) @ V + c

    def train(X, Y):
        gradient = jax.grad(lambda weights: jnp.mean((forward(weights, X) - Y) ** 2))

        def step(count, state):
            weights, mean, square = state
            gradients = gradient(weights)
            mean = [0.9 * m + 0.1 * g for m, g in zip(mean, gradients, strict=True)]
            square = [0.999 * s + 0.001 * g**2 for s, g in zip(square, gradients, strict=True)]
            rate = 0.03 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            updates = [rate * m / (jnp.sqrt(s) + 1e-8) for m, s in zip(mean, square, strict=True)]
            return [w - update for w, update in zip(weights, updates, strict=True)], mean, square

        shapes = [(X.shape[1], BP_NODE_COUNT), (BP_NODE_COUNT,), (BP_NODE_COUNT, Y.shape[1]), (Y.shape[1],)]
        weights = [0.3 * jax.random.normal(jax.random.key(i), shape) for i, shape in enumerate(shapes)]
        zeros = [jnp.zeros(shape) for shape in shapes]
        return jax.lax.fori_loop(1, BP_STEP_COUNT + 1, step, (weights, zeros, zeros))[0]

    return jax.jit(train), forward


def fit_jax_network(X, Y):
    """Full-batch Adam in float32, compiled as one program. Returns a function that predicts."""
    import jax

    inputs, targets = StandardScaler().fit(X), StandardScaler().fit(Y)
    train, forward = _compile_adam()
    weights = jax.block_until_ready(train(inputs.transform(X), targets.transform(Y)))
    return lambda X_test: targets.inverse_transform(forward(weights, inputs.transform(X_test)))
