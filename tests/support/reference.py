"""Plain float64 NumPy, written apart from elmx, and the one table of tolerances."""

import numpy as np

TOLERANCE = {"float64": 1e-6, "auto": 1e-3, "rmse": 0.005}

ACTIVATIONS = {
    "sigmoid": lambda z: 0.5 * (1 + np.tanh(z / 2)),
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "radbas": lambda z: np.exp(-(z**2)),
    "sine": np.sin,
}


def simulate(rows, inputs=5, outputs=2, noise=0.05, seed=0):
    """Smooth simulated targets. The function depends on the shape alone, and the rows on the seed."""
    mixing = np.random.default_rng(inputs).normal(size=(2, inputs, outputs)) / np.sqrt(inputs)
    rng = np.random.default_rng(seed)
    X = rng.random((rows, inputs))
    Y = np.sin(3 * X @ mixing[0]) + (X @ mixing[1]) ** 2
    return X, Y + noise * rng.standard_normal(Y.shape)


def random_layer(inputs, nodes, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (inputs, nodes)), rng.uniform(-1, 1, nodes)


def ridge(H, Y, alpha, intercept=True, weights=None):
    """Return a function from activations to predictions. If `alpha` is 0, use MATLAB's SVD cutoff."""
    weights = np.ones(len(H)) if weights is None else weights
    means = [np.average(table, axis=0, weights=weights) * intercept for table in (H, Y)]
    A, B = ((table - mean) * np.sqrt(weights)[:, None] for table, mean in zip((H, Y), means, strict=True))
    if alpha:
        beta = np.linalg.solve(A.T @ A + alpha * np.eye(A.shape[1]), A.T @ B)
    else:
        U, s, Vt = np.linalg.svd(A, full_matrices=False)
        is_retained = s > max(A.shape) * np.spacing(s[0])
        beta = Vt[is_retained].T @ (U[:, is_retained].T @ B / s[is_retained, None])
    return lambda new: (new - means[0]) @ beta + means[1]


def reference_predictions(X, Y, unseen, layer, activation="sigmoid", **settings):
    def compute_hidden(table):
        return ACTIVATIONS[activation](table @ layer[0] + layer[1])

    return ridge(compute_hidden(X), Y, **settings)(compute_hidden(unseen))


def difference(predictions, reference):
    """Return the error relative to the centered reference, for the worst target."""
    predictions, reference = (np.reshape(table, (len(table), -1)) for table in (predictions, reference))
    centered_norms = np.linalg.norm(reference - reference.mean(axis=0), axis=0)
    return (np.linalg.norm(predictions - reference, axis=0) / centered_norms).max()


def assert_agrees(predictions, reference, precision="float64"):
    assert difference(predictions, reference) <= TOLERANCE[precision]


def assert_keeps_contract(model, X, Y, unseen, actual, weights=None):
    """Compare a model, fitted with `init=(W, b)` and no scaling, with the reference on the same layer."""

    def predict_reference(order):
        settings = {"alpha": model.alpha_[0], "intercept": model.fit_intercept}
        ordered = None if weights is None else weights[order]
        return reference_predictions(
            X[order], Y[order], unseen, model.init, model.activation, weights=ordered, **settings
        )

    predictions, expected = model.predict(unseen), predict_reference(slice(None))
    relative_error = difference(predictions, expected)
    if relative_error > TOLERANCE[model.precision]:
        assert relative_error <= 10 * difference(
            predict_reference(np.random.default_rng(0).permutation(len(X))), expected
        )
    errors = [np.sqrt(((table - actual) ** 2).mean(axis=0)) for table in (predictions, expected)]
    assert (errors[0] <= errors[1] * (1 + TOLERANCE["rmse"])).all()


def simulate_fine_detail(row_count, seed=0):
    """Simulated: two targets with a trend, and with a checkerboard that is too fine for one global layer."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 3))
    board = np.sin(25 * X[:, 0]) * np.sin(25 * X[:, 1])
    Y = np.column_stack([X[:, 2] + board, 100 * (X[:, 0] - board)])
    return X, Y + [0.1, 10] * rng.standard_normal(Y.shape)
