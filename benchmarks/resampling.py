"""FWKELM's bootstrap weights, computed by elmx and by a loop over replicates."""

import elmx

REPLICATE_COUNT = 200


def compute_batched_weights(X):
    """Run a whole public fit of one node, so the time is an upper bound."""
    model = elmx.FWKELMRegressor(1, n_bootstrap=REPLICATE_COUNT, alpha=1.0, random_state=0)
    return model.fit(X, X[:, 0]).feature_weights_


def compute_looped_weights(X, xp):
    rng = xp.random.default_rng(0)
    columns = xp.ascontiguousarray(((X - X.min(axis=0)) / xp.ptp(X, axis=0)).T)
    total = 0
    for _ in range(REPLICATE_COUNT):
        std = columns.take(rng.integers(0, len(X), len(X)), axis=1).std(axis=1)
        total += std / std.sum()
    return (total / REPLICATE_COUNT).tolist()
