"""Other ways to fit the same ELM. Each takes X, Y, W and b, and returns a function that predicts."""

from functools import cache, partial

import numpy as np
from sklearn.linear_model import Ridge

ALPHA = 1e-3


def compute_sigmoid_layer(X, W, b, xp=np):
    """Return H, computed in place."""
    H = X @ -W
    H -= b
    xp.exp(H, out=H)
    H += 1
    return xp.reciprocal(H, out=H)


def fit_float64(X, Y, W, b, xp=np):
    """Solve the normal equations on a whole float64 H, in NumPy, CuPy or PyTorch."""
    W, b, penalty = (xp.asarray(array) for array in (W, b, ALPHA * np.eye(len(b))))
    H = compute_sigmoid_layer(xp.asarray(X), W, b, xp)
    beta = xp.linalg.solve(H.T @ H + penalty, H.T @ xp.asarray(Y))
    float(beta[0, 0])  # waits for a GPU
    return lambda X_test: compute_sigmoid_layer(xp.asarray(X_test), W, b, xp) @ beta


def fit_mixed_precision(X, Y, W, b, block_size=4096):
    """Fit with float32 activations, and float64 normal equations summed by block."""
    X32, W32, b32 = (array.astype(np.float32) for array in (X, W, b))
    gram, cross = ALPHA * np.eye(len(b)), np.zeros((len(b), Y.shape[1]))
    for start in range(0, len(X), block_size):
        H = compute_sigmoid_layer(X32[start : start + block_size], W32, b32).astype(np.float64)
        gram += H.T @ H
        cross += H.T @ Y[start : start + block_size]
    beta = np.linalg.solve(gram, cross)
    return lambda X_test: compute_sigmoid_layer(X_test, W, b) @ beta


def fit_cupy(X, Y, W, b):
    import cupy

    return fit_float64(X, Y, W, b, cupy)


def fit_torch(X, Y, W, b, device="cuda"):
    import torch

    # `torch.asarray` refuses a CuPy array. DLPack shares its memory, as it does a NumPy array's.
    with torch.device(device):
        predict = fit_float64(*(torch.from_dlpack(table).to(device) for table in (X, Y)), W, b, torch)

    def predict_on_host(X_test):
        with torch.device(device):
            return predict(X_test).cpu().numpy()

    return predict_on_host


@cache
def _compile_jax_steps():
    import jax

    def fit(X, Y, W, b):
        H = jax.nn.sigmoid(X @ W + b)
        return jax.numpy.linalg.solve(H.T @ H + ALPHA * jax.numpy.eye(len(b)), H.T @ Y)

    def call_in_float64(function, *arrays):
        with jax.enable_x64(True):
            return function(*arrays).block_until_ready()

    steps = fit, lambda W, b, beta, X: jax.nn.sigmoid(X @ W + b) @ beta
    return [partial(call_in_float64, jax.jit(step)) for step in steps]


def fit_jax(X, Y, W, b):
    fit, predict = _compile_jax_steps()
    return partial(predict, W, b, fit(X, Y, W, b))


def fit_scikit_learn(X, Y, W, b):
    ridge = Ridge(ALPHA, fit_intercept=False, copy_X=False, solver="cholesky").fit(
        compute_sigmoid_layer(X, W, b), Y
    )
    return lambda X_test: ridge.predict(compute_sigmoid_layer(X_test, W, b))


def create_hpelm_model(class_name, W, b, target_count, batch_size):
    import hpelm

    model = getattr(hpelm, class_name)(len(W), target_count, norm=ALPHA, batch=batch_size, tprint=10**6)
    model.add_neurons(len(b), "sigm", -W, -b)  # its sigmoid is 1 / (1 + exp(z))
    return model


def fit_hpelm(X, Y, W, b, batch_size):
    model = create_hpelm_model("ELM", W, b, Y.shape[1], batch_size)
    model.train(X, Y, "r")
    return model.predict


def create_scikit_elm_model(node_count):
    """It draws its own layer, with no bias, so only its time compares."""
    import skelm

    return skelm.ELMRegressor(ALPHA, n_neurons=node_count, ufunc="sigm", random_state=0)


def fit_scikit_elm(X, Y, W, b):
    return create_scikit_elm_model(len(b)).fit(X, Y).predict


HPELM_BATCHES = {"hpelm/1,000": 1000, "hpelm/20,000": 20_000, "hpelm/one thread": 1000}
ON_NUMPY = {
    **{name: partial(fit_hpelm, batch_size=batch_size) for name, batch_size in HPELM_BATCHES.items()},
    "scikit-learn": fit_scikit_learn,
    "scikit-elm": fit_scikit_elm,
    "plain NumPy": fit_float64,
    "NumPy, float32 H": fit_mixed_precision,
}
"""A name before a slash is one baseline with several settings, of which the fastest counts."""
