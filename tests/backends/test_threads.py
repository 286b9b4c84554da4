"""elmx limits BLAS's threads during a call, and always restores the user's setting."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import elmx
from elmx.backends import get_host_backend
from elmx.backends.numpy.threads import BlasAwareThreadPool
from tests.support.reference import assert_agrees, simulate


def get_blas_thread_counts():
    return {library["num_threads"] for library in ThreadpoolController().select(user_api="blas").info()}


def fit_and_predict(X, Y):
    return elmx.ELMRegressor(20, alpha=1e-3, precision="float64", random_state=0).fit(X, Y).predict(X)


@pytest.fixture
def two_threads():
    """BLAS has two threads and no thread owns that setting, as at the start of a program."""
    original_count = max(get_blas_thread_counts())

    def set_thread_count(thread_count):
        threadpool_limits(thread_count, "blas")
        with threadpool_limits(thread_count, "blas"):
            pass

    set_thread_count(2)
    if get_blas_thread_counts() != {2}:
        pytest.skip("This BLAS has no setting for its threads.")
    yield
    set_thread_count(original_count)


@pytest.fixture
def run_in_other_thread():
    """Calls a function in a second thread, which stays alive."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def test_the_last_of_two_overlapping_calls_restores_the_threads(two_threads, run_in_other_thread):
    first, second = get_host_backend().scope(), get_host_backend().scope()
    run_in_other_thread(first.__enter__)
    with second:
        run_in_other_thread(first.__exit__, None, None, None)
        assert (get_blas_thread_counts(), get_host_backend().get_worker_count()) == ({1}, 2)
    assert get_blas_thread_counts() == {2}


def test_after_a_fit_another_thread_can_set_a_limit(two_threads, run_in_other_thread):
    def get_limited_counts():
        with threadpool_limits(1, "blas"):
            return get_blas_thread_counts()

    fit_and_predict(*simulate(300))
    assert run_in_other_thread(get_limited_counts) == {1}
    assert get_blas_thread_counts() == {2}


def test_limit_set_during_a_call_is_preserved(two_threads):
    with get_host_backend().scope():
        threadpool_limits(3, "blas")
    assert get_blas_thread_counts() == {3}


def test_large_operation_restores_blas_threads_in_nested_scopes(two_threads):
    with get_host_backend().scope(), get_host_backend().scope():
        with get_host_backend()._thread_pool.restore_blas_threads():
            assert get_blas_thread_counts() == {2}
        assert get_blas_thread_counts() == {1}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_child_restores_blas_threads(two_threads, run_in_other_thread):
    scope = get_host_backend().scope()
    run_in_other_thread(scope.__enter__)
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(get_blas_thread_counts).get(30) == {2}
    finally:
        run_in_other_thread(scope.__exit__, None, None, None)


class PerThreadLibrary(threading.local):
    """Has a separate limit for each thread, as MKL does."""

    user_api, internal_api, num_threads = "blas", "mkl", 2

    def set_num_threads(self, thread_count):
        self.num_threads = thread_count


def test_per_thread_limit_is_applied_in_each_thread(run_in_other_thread):
    library, controller = PerThreadLibrary(), ThreadpoolController()
    controller.lib_controllers = [library]
    pool = BlasAwareThreadPool(controller)
    first = pool.limit_blas_threads()
    run_in_other_thread(first.__enter__)
    with pool.limit_blas_threads():
        assert pool.map(lambda _: library.num_threads, range(2)) == [1, 1]
        run_in_other_thread(first.__exit__, None, None, None)
    assert (library.num_threads, run_in_other_thread(lambda: library.num_threads)) == (2, 2)


def test_concurrent_fits_agree_and_restore_the_threads(two_threads):
    X, Y = simulate(30_000)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit_and_predict, [X] * 8, [Y] * 8))
        assert get_blas_thread_counts() == {2}
    for result in results[1:]:
        assert_agrees(result, results[0])


@pytest.mark.parametrize("thread_count", [1, 3, 16])
def test_the_number_of_threads_does_not_change_the_model(thread_count, monkeypatch):
    X, Y = simulate(40_001)
    expected = fit_and_predict(X, Y)
    monkeypatch.setattr(get_host_backend()._thread_pool, "get_thread_count", lambda: thread_count)
    assert_agrees(fit_and_predict(X, Y), expected)
