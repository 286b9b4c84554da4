"""One independent stream of random numbers for each purpose.

Draws are made on the host in float64, so a seed means one model on every backend.
"""

from enum import IntEnum, unique

import numpy as np


@unique
class RandomStream(IntEnum):
    """Changing a number changes every seeded model."""

    SAMPLE = 0
    SAMPLE_ORDER = 1
    BOOTSTRAP = 2
    STREAMED_BOOTSTRAP = 3
    NODE_INPUTS = 4
    NODE_DIRECTIONS = 5
    NODE_BANDWIDTHS = 6
    RESERVOIR = 7
    SHUFFLE = 8
    BOOSTING = 9
    FOLDS = 10
    CENTERS = 11
    SUPERVISED_NODES = 12
    GUARD = 13
    LEVERAGE_SKETCH = 14
    LOCAL_LAYERS = 15


def create_rng(seed: int, stream: RandomStream, *indices: int) -> np.random.Generator:
    """Return a generator. `indices` distinguish several uses of one stream, such as the folds of a fit."""
    return np.random.default_rng([seed, stream, *indices])
