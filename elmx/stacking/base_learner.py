"""A base learner of the stack, and the folds on which it is fitted and scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.local_network import LocalNetwork
from elmx.core.network import Network
from elmx.data.batch import Batch
from elmx.data.folds import FOLD_COUNT, Split, split_by_fold
from elmx.training import local_boosting

_WEIGHTS_PER_NODE = 128  # a node with more weights than this counts as several


@dataclass(frozen=True)
class FoldConfig:
    target_scored_count: int = 500
    """The rows to stop and blend by. More folds than these need gain nothing."""
    max_scored_count: int = 8000
    """In one fold."""
    target_grouped_count: int = 2000
    """Rows in groups carry less information, so more of them are held out, whatever the effort."""
    sample_size_range: tuple[int, int] = (400, 8000)
    """The training rows of a network with a few hundred nodes."""
    max_sample_values: int = 2**23


CONFIG = FoldConfig()


def has_rows_for_local_layers(batch: Batch) -> bool:
    return batch.row_count >= local_boosting.CONFIG.min_row_count


def select_splits(batch: Batch, effort: float = 1.0, is_grouped: bool = False) -> list[Split]:
    """Return the folds to hold out in turn: each fifth of a small table, or the first of a large one."""
    splits = list(split_by_fold(batch.folds).values())
    if len(splits) < 2:
        raise ValueError("The automatic model needs at least 2 distinct rows to hold one out; got 1 sample.")
    if has_rows_for_local_layers(batch):
        return splits[:1]
    fraction = effort * min(CONFIG.target_scored_count / batch.row_count, 1)
    if is_grouped:
        fraction = max(fraction, CONFIG.target_grouped_count / batch.row_count)
    return splits[: max(1, round(fraction * FOLD_COUNT))]


def get_scored_indices(*splits: Split) -> np.ndarray:
    """Return the validation rows on which base learners are compared, split by split."""
    return np.concatenate([split.validation[: CONFIG.max_scored_count] for split in splits])


def take_training_sample(batch: Batch, split: Split) -> Batch:
    """Return as many of a split's shuffled training rows as a small network needs."""
    count = np.clip(CONFIG.max_sample_values // batch.X.shape[1], *CONFIG.sample_size_range)
    return batch.take(split.training[:count])


class BaseLearner(NamedTuple):
    fold_models: list[list[Network]]
    """A sum of networks from each fold. Each is a whole model, and the learner is their mean."""
    oof_outputs: np.ndarray
    """For the scored rows, the outputs of a fit without their fold: m×q."""
    local_network: LocalNetwork | None = None
    """It is added to the fold model, of which there is then only one."""

    @classmethod
    def concatenate(cls, learners: Sequence["BaseLearner"]) -> "BaseLearner":
        """Combine the learners of one kind that single folds have fitted."""
        fold_models = [model for learner in learners for model in learner.fold_models]
        return cls(fold_models, np.vstack([learner.oof_outputs for learner in learners]))

    def get_networks(self, weights: np.ndarray, max_node_count: float) -> list[Network]:
        """Return `weights` (q) times the mean of as many fold models as fit the limit, and of at least one.

        Averaging pays where the targets are noisy, and there boosting stops early and the models are small.
        """
        node_counts = np.cumsum([sum(map(_count_nodes, model)) for model in self.fold_models])
        kept = self.fold_models[: max(1, int((node_counts <= max_node_count).sum()))]
        return [network.multiply(weights / len(kept)) for model in kept for network in model]


def _count_nodes(network: Network) -> float:
    weight_count = network.layer.weights.size + network.output_weights.size
    return max(network.layer.node_count, weight_count / _WEIGHTS_PER_NODE)
