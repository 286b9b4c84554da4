"""Behavior specific to the CuPy adapter: its uploads, its devices, TF32, and its fallbacks."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elmx.backends import FallbackWarning, fetch_rows, gather_rows
from tests.support.emulated_cupy import MODULES, machine

rng = np.random.default_rng(0)
TABLE = rng.normal(size=(4096, 4))
BLOCKS = [(start, start + 256) for start in range(0, len(TABLE), 256)]


def compute_column_sums(backend, table):
    with backend.scope():
        return backend.to_numpy(sum(fetch_rows(backend, table, *block).sum(axis=0) for block in BLOCKS))


@pytest.fixture
def tested_backend(emulation):
    compute_column_sums(emulation, TABLE)  # the first upload is checked against a plain one
    return emulation


@pytest.mark.parametrize("order", "CF")
def test_cached_rows_are_uploaded_once_and_overlap_computation(tested_backend, order):
    with machine.count_operations() as counts, tested_backend.scope():
        cached = tested_backend.cache_on_device(np.asarray(TABLE, order=order))
        for _ in range(3):
            assert_allclose(compute_column_sums(tested_backend, cached), TABLE.sum(axis=0))
    assert counts.uploaded == TABLE.nbytes
    assert counts.overlapped >= TABLE[256:].nbytes
    assert counts.synchronizations == 3


def test_uncached_rows_stream_through_a_bounded_queue(tested_backend, monkeypatch):
    from elmx.backends.cupy import uploads

    monkeypatch.setattr(uploads, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(uploads, "MAX_PENDING_BYTES", 12_000)
    pool = tested_backend.xp.get_default_memory_pool()
    before = pool.used_bytes()
    pool.set_limit(before + TABLE.nbytes // 3)
    with machine.count_operations() as counts:
        assert_allclose(
            compute_column_sums(tested_backend, tested_backend.cache_on_device(TABLE)), TABLE.sum(axis=0)
        )
    assert counts.overlapped >= TABLE[256:].nbytes
    assert counts.synchronizations == 1
    assert pool.used_bytes() <= before


def test_pinned_input_is_reusable_after_upload(emulation):
    pinned = MODULES["cupyx"].empty_pinned(TABLE.shape)
    for upload in (emulation.asarray, lambda rows: fetch_rows(emulation, rows, 0, len(rows))):
        pinned[:] = TABLE
        uploaded = upload(pinned)
        pinned[:] = 0
        assert_array_equal(uploaded.get(), TABLE)


def test_float32_products_ignore_tf32(emulation, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    rows = TABLE.T.astype(np.float32)
    on_device, exact = emulation.asarray(rows), rows.astype(float) @ rows.T.astype(float)
    for product, expected in [
        (emulation.matmul(on_device, on_device.T), exact),
        (emulation.matmul(on_device, on_device[0]), exact[0]),
        (emulation.compute_gram(on_device), exact),
    ]:
        assert_allclose(product.get(), expected, rtol=0, atol=1e-6 * exact.max())


def _raise_cublas_error(*arguments, **keywords):
    raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")


def _drop_nan(formula, z):
    return MODULES["cupy"].where(z == z, formula(MODULES["cupy"], z), 0)


def _overwrite(total, rows):
    return MODULES["cupy"].cublas.syrk("N", rows, out=total, lower=True)


def _tanh(ops, z):
    return ops.tanh(z)


WIDE, LONG = rng.normal(size=(512, 8)), TABLE.T.copy()
LONG_FLOAT32 = LONG.astype(np.float32)
FAULTS = {
    "activation kernel": (
        ("primitives.activate", _drop_nan),
        lambda backend: backend.activate(_tanh, backend.asarray(WIDE)),
        np.tanh(WIDE),
    ),
    "design kernel": (
        ("primitives.build_design_block", _raise_cublas_error),
        lambda backend: backend.build_design_block(
            _tanh, backend.asarray(WIDE), None, backend.xp.ones((1, 8)), None
        ),
        np.vstack([np.tanh(WIDE), np.ones(8)]),
    ),
    "symmetric product": (
        ("primitives.add_lower_gram", _overwrite),
        lambda backend: backend.symmetrize_gram(
            backend.add_gram(backend.xp.ones((512, 512)), backend.asarray(WIDE))
        ),
        1 + WIDE @ WIDE.T,
    ),
    "batched Gram matrix": (
        ("primitives.compute_batched_gram", _raise_cublas_error),
        lambda backend: backend.compute_gram(backend.asarray(LONG)),
        LONG @ LONG.T,
    ),
    "float32 product": (
        ("primitives.multiply_float32", lambda a, b: a @ b),
        lambda backend: backend.matmul(backend.asarray(LONG_FLOAT32), backend.asarray(LONG_FLOAT32.T)),
        LONG_FLOAT32.astype(float) @ LONG_FLOAT32.T.astype(float),
    ),
    "overlapped upload": (
        ("backend.upload_overlapped", _raise_cublas_error),
        lambda backend: fetch_rows(backend, TABLE, 0, 9),
        TABLE[:9],
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faulty_primitive_warns_once_and_falls_back_on_the_device(emulation, monkeypatch, name):
    (path, broken), call_primitive, expected = FAULTS[name]
    module, function = path.split(".")
    monkeypatch.setenv("CUPY_TF32", "1")
    monkeypatch.setattr(sys.modules[f"elmx.backends.cupy.{module}"], function, broken)
    backend = type(emulation)()
    with pytest.warns(FallbackWarning, match=f"{name}.*elmx check") as caught:
        results = [call_primitive(backend), call_primitive(backend)]
    assert len(caught) == 1
    for result in results:
        assert_allclose(result.get(), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("method", ["multiply", "compute_gradient", "add_sketch"])
def test_faulty_fused_kernel_warns_and_is_not_loaded(emulation, monkeypatch, method):
    fused = sys.modules["elmx.backends.cupy.fused"]
    assert type(emulation)().load_fused_products(_tanh, np.float32, [method], 1.0) is not None
    launch = fused._launch
    monkeypatch.setattr(
        fused, "_launch", lambda kernel, count, *others: launch(kernel, count // 4 + 1, *others)
    )
    with pytest.warns(FallbackWarning, match=f"fused {method} kernel gave a wrong result"):
        assert type(emulation)().load_fused_products(_tanh, np.float32, [method], 1.0) is None


@pytest.mark.parametrize("name", FAULTS)
def test_correct_primitive_synchronizes_only_for_its_self_test(emulation, name):
    backend, call_primitive = type(emulation)(), FAULTS[name][1]
    with backend.scope():
        for synchronizations in (2, 0):
            with machine.count_operations() as counts:
                call_primitive(backend)
            assert min(counts.synchronizations, 2) == synchronizations


def test_scope_selects_the_device_of_its_arrays(emulation):
    cupy = emulation.xp
    with cupy.cuda.Device(1):
        on_second_device = cupy.asarray(TABLE)
    assert emulation.is_finite(on_second_device)
    assert_array_equal(gather_rows(on_second_device, np.array([5, 2])), TABLE[[5, 2]])
    assert fetch_rows(emulation, on_second_device, 0, 9).device.id == 0
    with emulation.scope(None, TABLE, on_second_device), emulation.scope():
        assert [fetch_rows(emulation, table, 0, 9).device.id for table in (TABLE, on_second_device)] == [1, 1]
    assert cupy.cuda.Device().id == 0
