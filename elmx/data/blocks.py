"""The one loop that feeds rows to a backend in blocks."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend, fetch_rows, get_array_backend, transfer_array
from elmx.data.batch import Batch


class Block(NamedTuple):
    """Dense rows on the backend. Those past `row_count` are padding, and have weight zero."""

    X: Array
    Y: Array | None
    weights: Array | None
    start: int
    row_count: int


def reduce_blocks[Value](
    backend: Backend,
    batch: Batch,
    block_size: int,
    accumulate: Callable[[Value | None, Block], Value],
    merge: Callable[[Value, Value], Value],
) -> Value:
    """Add each block of at most `block_size` rows to a running total, which is None at first.

    Each worker keeps the total of one range of rows, and `merge` joins those totals in order.
    """
    row_count = batch.row_count
    # A second worker pays off from a quarter of a block.
    worker_count = min(backend.get_worker_count(), 1 + 4 * row_count // block_size, row_count)
    if row_count <= block_size and worker_count == 1:
        return accumulate(None, _fetch_block(backend, batch, 0, row_count, row_count))

    def reduce_range(worker: int) -> Value:
        total: Value | None = None
        first = row_count * worker // worker_count
        last = row_count * (worker + 1) // worker_count
        for start in range(first, last, block_size):
            block = _fetch_block(backend, batch, start, min(start + block_size, last), block_size)
            total = accumulate(total, block)
        assert total is not None
        return total

    return reduce(merge, backend.map(reduce_range, range(worker_count)))


def map_blocks(
    backend: Backend, X: Array, block_size: int, function: Callable[[Array], Array], output_backend: Backend
) -> Array:
    """Return one row of `function` for each row of X, run on `backend` and joined on `output_backend`."""
    # Each download blocks the host, so results leave together. Joining padded ones would recompile.
    defers_download = output_backend is not backend and backend.get_padded_size(block_size) is None
    available_bytes = backend.get_block_memory() if defers_download else 0

    def append_result(results: list[tuple[Array, int]] | None, block: Block) -> list[tuple[Array, int]]:
        results, result = results or [], function(block.X)
        stays_on_device = 8 * X.shape[0] * math.prod(result.shape[1:]) < available_bytes
        results.append(
            (result if stays_on_device else transfer_array(result, output_backend), block.row_count)
        )
        return results

    pairs = reduce_blocks(backend, Batch(X), block_size, append_result, operator.iadd)
    blocks, row_counts = zip(*pairs, strict=True)
    return transfer_array(get_array_backend(blocks[0]).concatenate_blocks(blocks, row_counts), output_backend)


def _fetch_block(backend: Backend, batch: Batch, start: int, stop: int, block_size: int) -> Block:
    padded_size = backend.get_padded_size(block_size)
    X, Y, weights, *_ = batch._replace(folds=None).map(
        lambda array: fetch_rows(backend, array, start, stop, padded_size)
    )
    if padded_size is not None and Y is not None:
        is_real = backend.asarray(np.arange(padded_size) < stop - start, np.float64)
        weights = is_real if weights is None else weights * is_real
    return Block(X, Y, weights, batch.start + start, stop - start)
