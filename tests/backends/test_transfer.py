"""Every backend fetches and gathers rows from every kind of array."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from elmx.backends import fetch_rows, gather_rows, get_array_backend, to_host, tree_to_host

TABLE = np.arange(120.0).reshape(40, 3)


@pytest.fixture(params=["host", "column-major", "big-endian", "sparse", "cached", "own", "foreign"])
def table(request, backend, available):
    with backend.scope():
        return {
            "host": lambda: TABLE,
            "column-major": lambda: np.asfortranarray(TABLE),
            "big-endian": lambda: TABLE.astype(">f8"),
            "sparse": lambda: sparse.csr_array(TABLE),
            "cached": lambda: backend.cache_on_device(backend.cache_on_device(TABLE)),
            "own": lambda: backend.asarray(TABLE),
            "foreign": lambda: available("stand-in").asarray(TABLE),
        }[request.param]()


def test_fetch_rows_returns_dense_blocks_in_any_order(backend, table):
    with backend.scope():
        for start, stop, padded_size, rows in [
            (8, 16, None, range(8, 16)),
            (37, 40, 5, [37, 38, 39, 39, 39]),
            (0, 5, 5, range(5)),
        ]:
            block = fetch_rows(backend, table, start, stop, padded_size)
            assert get_array_backend(block) is backend
            assert_array_equal(backend.to_numpy(block), TABLE[list(rows)])


def test_gather_rows_returns_host_rows(backend, table):
    for indices in (np.array([7, 0, 7, 39, 3]), slice(None, None, 9), np.array([], int)):
        rows = gather_rows(table, indices)
        assert type(rows) is np.ndarray
        assert_array_equal(rows, TABLE[indices])


def test_concatenate_blocks_drops_padding(backend):
    with backend.scope():
        blocks = [fetch_rows(backend, TABLE, 0, 32, 32), fetch_rows(backend, TABLE, 32, 40, 32)]
        assert_array_equal(backend.to_numpy(backend.concatenate_blocks(blocks, [32, 8])), TABLE)


def test_cached_rows_convert_and_pickle_as_the_host_array(backend):
    with backend.scope():
        cached = backend.cache_on_device(TABLE)
    assert to_host(cached) is TABLE
    assert tree_to_host(cached) is TABLE
    assert type(pickle.loads(pickle.dumps(cached))) is np.ndarray
