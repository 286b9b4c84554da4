"""Target encoding: represent each category of a high-cardinality column by its smoothed mean target.

    mean[c] = (Σ w·t + k·global_mean) / (Σ w + k)      over the rows of category c

w is a row's weight, t its m projected targets (see `TargetProjection`), and `global_mean` the mean of t over
all rows. The prior weight k shrinks the noisy mean of a rare category towards `global_mean`.
`cross_fitting` computes the sums, and gives each training row an out-of-fold mean.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import to_host


@dataclass(frozen=True)
class TargetEncodingConfig:
    prior_row_count: float = 3.0
    """k, in rows of average weight. On simulated columns of 40 to 2,000 categories, 0.3 to 3 scored within
    0.01 of each other in R², and 10 up to 0.02 lower."""
    fold_count: int = 10
    """With 10 folds a training row's mean uses 90 % of the rows, so it is close to a new row's."""
    max_components: int = 8
    """Bounds m, and so the features of one column, when there are many outputs or classes."""


TARGET_ENCODING_CONFIG = TargetEncodingConfig()


class TargetProjection(NamedTuple):
    """Maps targets to m numbers a row: the outputs or the one-hot `classes`, times `components` if given."""

    classes: tuple[Any, ...] | None = None
    components: np.ndarray | None = None
    """Shape (n_outputs, m), if there are more outputs than `max_components`."""

    def __call__(self, Y: Any) -> np.ndarray:
        targets = to_host(Y) if self.classes is None else Y[:, :1] == np.array(self.classes)
        return targets if self.components is None else targets @ self.components


def compute_principal_components(sums: np.ndarray) -> np.ndarray:
    """Return the directions in which the category means vary most, shape (n_outputs, m).

    `sums` has the layout of `TargetEncoding.sums`.
    """
    weights, total = sums[:, :1], sums.sum(axis=0)
    deviations = (sums[:, 1:] - weights * total[1:] / total[0]) / np.sqrt(np.where(weights > 0, weights, 1))
    _, singular_values, components = np.linalg.svd(deviations, full_matrices=False)
    rank = np.sum(singular_values > 1e-6 * singular_values[0])
    components = components[: np.clip(rank, 1, TARGET_ENCODING_CONFIG.max_components)]
    # An SVD may return either sign, and the same rows must give the same model.
    return components.T * np.sign(components @ np.sqrt(np.arange(2, 2 + components.shape[1])))


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    """The sufficient statistics of one column's category means."""

    projection: TargetProjection
    sums: np.ndarray
    """Shape (n_categories + 1, 1 + m): Σ w and then Σ w·t. The last row is for cells with no category."""
    row_count: int
    category_counts: np.ndarray
    """The number of rows in each category's sums. Only 0, 1 and "more" are distinguished."""

    @property
    def feature_count(self) -> int:
        return self.sums.shape[1] - 1

    def compute_means(self, excluded_sums: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the means, with `global_mean` as the last row, after subtracting `excluded_sums`.

        `global_mean` always uses all rows. If it excluded the same rows, it would leak their targets.
        """
        total, sums = self.sums.sum(axis=0), self.sums - excluded_sums
        global_mean = total[1:] / total[0]
        prior_weight = TARGET_ENCODING_CONFIG.prior_row_count * total[0] / self.row_count
        weights, deviations = sums[..., :1], sums[..., 1:] - sums[..., :1] * global_mean
        deviations[..., -1, :] = 0
        # A category with no rows left must equal `global_mean` exactly, or scaling would amplify rounding.
        return global_mean + np.where(weights > 1e-9 * prior_weight, deviations / (weights + prior_weight), 0)

    def find_default_category(self) -> int:
        """Return the index of the frequent category whose mean is nearest to `global_mean`."""
        weights, (*means, global_mean) = self.sums[:-1, 0], self.compute_means()
        distances = np.square(np.array(means) - global_mean).sum(axis=1)
        return int(np.where(weights >= weights.mean() / 2, distances, np.inf).argmin())

    def pool_singletons(self) -> "TargetEncoding":
        """Move each one-row category into the last row of `sums`, because its sum is that row's target."""
        sums, is_singleton = self.sums.copy(), self.category_counts == 1
        singleton_indices = np.flatnonzero(is_singleton)
        sums[-1] += sums[singleton_indices].sum(axis=0)
        sums[singleton_indices] = 0
        return replace(self, sums=sums, category_counts=np.where(is_singleton, 0, self.category_counts))

    def select_categories(self, indices: np.ndarray) -> "TargetEncoding":
        sums = self.sums[np.append(indices, -1)]
        return replace(self, sums=sums, category_counts=self.category_counts[indices])

    def to_json(self) -> dict[str, Any]:
        classes, components = self.projection.classes, self.projection.components
        return {
            "classes": None if classes is None else list(classes),
            "directions": None if components is None else components.tolist(),
            "sums": self.sums.tolist(),
            "rows": self.row_count,
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "TargetEncoding":
        classes, components = document["classes"], document["directions"]
        projection = TargetProjection(
            classes=None if classes is None else tuple(classes),
            components=None if components is None else np.array(components, float),
        )
        sums = np.array(document["sums"], float)
        return cls(projection, sums, int(document["rows"]), np.where(sums[:-1, 0] > 0, 2, 0))
