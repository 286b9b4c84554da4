"""Check a supervised layer against a ridge fit on its skip connections alone.

Screening finds a few strong features, and optimization serves a few targets. With many of either, the signal
may instead be in slopes that are too numerous and too small for that. The ridge fit gives their prior
variance, and replaces the layer if it predicts the validation rows as well.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.backends import get_host_backend
from elmx.core.activations import ACTIVATIONS
from elmx.core.alpha_selection import compute_gcv_errors, list_stable_alphas
from elmx.core.factorizations import GramEigendecomposition, decompose_gram
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_block
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import Batch
from elmx.data.weighted_statistics import standardize


@dataclass(frozen=True)
class LinearBaselineConfig:
    max_unchecked_features: int = 64
    max_unchecked_targets: int = 16
    min_validation_count: int = 8
    max_strong_count: int = 36
    min_rows_per_strong_feature: int = 20


CONFIG = LinearBaselineConfig()


class LinearBaseline(NamedTuple):
    """A scale is the prior scale of a skip connection, 1 / √α, for the α that GCV selects."""

    scale: float
    weak_scale: float
    """For what the strongest features leave unexplained."""
    is_as_accurate: bool
    """As the whole layer is, once its skip connections have at least `weak_scale`."""


def needs_linear_baseline(sample: Batch, validation_mask: np.ndarray) -> bool:
    is_large = (
        sample.X.shape[1] > CONFIG.max_unchecked_features or sample.Y.shape[1] > CONFIG.max_unchecked_targets
    )
    return is_large and min(validation_mask.sum(), (~validation_mask).sum()) >= CONFIG.min_validation_count


def fit_linear_baseline(
    layer: HiddenLayer, prior_scales: np.ndarray, skip_count: int, sample: Batch, validation_mask: np.ndarray
) -> LinearBaseline:
    """The first `skip_count` nodes of the layer are its skip connections."""
    weights = sample.row_count * sample.normalize_weights()
    is_one_hot = bool(np.isin(sample.Y, (0, 1)).all() and (sample.Y.sum(axis=1) == 1).all())
    Y = sample.Y if is_one_hot else standardize(sample.Y, weights / weights.sum())
    H = ACTIVATIONS[layer.activation].gain * compute_hidden_block(layer, sample.X).T
    training, validation = (
        Batch(H, Y, weights).take(np.flatnonzero(mask)) for mask in (~validation_mask, validation_mask)
    )
    statistics = SufficientStatistics.from_activations(training.X, training.Y, training.weights)
    node_mean, target_mean, gram, cross_product = map(
        np.asarray,
        (statistics.node_mean, statistics.target_mean, statistics.gram_matrix, statistics.cross_product),
    )

    def compute_errors(nodes: slice, penalties: np.ndarray) -> np.ndarray:
        """Return each validation row's error. On class labels, a squared one would favor a few classes."""
        output_weights = np.linalg.solve(gram[nodes, nodes] + np.diag(penalties), cross_product[nodes])
        predictions = (validation.X - node_mean)[:, nodes] @ output_weights + target_mean
        if is_one_hot:
            return validation.weights * (predictions.argmax(axis=1) != validation.Y.argmax(axis=1))
        return validation.weights * ((predictions - validation.Y) ** 2).sum(axis=1)

    skips = slice(skip_count)
    decomposition = decompose_gram(get_host_backend(), statistics.select_nodes(np.arange(skip_count)))
    alpha = _select_shared_alpha(decomposition, training.row_count)
    strong_count = min(CONFIG.max_strong_count, training.row_count // CONFIG.min_rows_per_strong_feature)
    strongest = np.argsort(-prior_scales[skips], kind="stable")[:strong_count]
    weak_alpha = _select_shared_alpha(
        _subtract_fit(decomposition, gram[skips, skips], cross_product[skips], strongest), training.row_count
    )

    variances = prior_scales**2 + (np.arange(layer.node_count) < skip_count) / weak_alpha
    excess = compute_errors(skips, np.full(skip_count, alpha)) - compute_errors(slice(None), 1 / variances)
    # The layer was stopped early on these rows, so it must lead by a standard error. On labels a tie keeps
    # it, since its probabilities are sharper.
    is_as_accurate = bool(excess.sum() < (0 if is_one_hot else np.linalg.norm(excess - excess.mean())))
    return LinearBaseline(alpha**-0.5, weak_alpha**-0.5, is_as_accurate)


def _select_shared_alpha(decomposition: GramEigendecomposition, row_count: int) -> float:
    alphas = list_stable_alphas(decomposition, row_count)
    return float(alphas[compute_gcv_errors(decomposition, alphas).sum(axis=1).argmin()])


def _subtract_fit(
    decomposition: GramEigendecomposition, gram: np.ndarray, cross_product: np.ndarray, nodes: np.ndarray
) -> GramEigendecomposition:
    """Return the decomposition with the residuals of a least-squares fit on some nodes as its targets."""
    output_weights = np.linalg.lstsq(gram[np.ix_(nodes, nodes)], cross_product[nodes])[0]
    offsets = decomposition.offsets
    squares = offsets.target_sum_of_squares - (output_weights * cross_product[nodes]).sum(axis=0)
    return decomposition._replace(
        cross_product=decomposition.to_eigenbasis(cross_product - gram[:, nodes] @ output_weights),
        offsets=offsets._replace(target_sum_of_squares=squares),
    )
