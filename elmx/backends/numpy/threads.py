"""Divide the CPU's cores between elmx's own threads and BLAS.

Elementwise functions use one core, so elmx runs a thread per range of rows and limits BLAS to one thread
meanwhile. Some BLAS libraries have one limit for the process, and others one for each thread. Either limit is
reference-counted, and the last release restores the user's setting.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

from elmx.backends.executor import ShutdownSafeExecutor

_CPU_COUNT = os.cpu_count() or 1
_is_inside_map = contextvars.ContextVar("inside_map", default=False)


def _has_per_thread_limit(library: Any) -> bool:
    return library.internal_api == "mkl" or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )


def _get_requested_thread_count() -> int:
    """Return the limit if BLAS cannot be queried, as Accelerate cannot. The variable may hold a list."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(requested), _CPU_COUNT) if requested.isdecimal() and int(requested) else _CPU_COUNT


class _BlasLimit:
    """A reference-counted limit of one thread on some BLAS libraries."""

    def __init__(self, controller: ThreadpoolController, libraries: Sequence[Any]) -> None:
        self._controller, self._libraries = controller, libraries
        self._lock = threading.Lock()
        self._reference_count = 0
        self._saved_thread_counts: list[int] = []

    def get_user_thread_counts(self) -> list[int]:
        """Return the thread count that the user has set for each library."""
        with self._lock:
            return self._saved_thread_counts if self._reference_count else self._get_thread_counts()

    def acquire(self) -> None:
        with self._lock:
            self._reference_count += 1
            if self._reference_count == 1:
                self._saved_thread_counts = self._get_thread_counts()
                self._set_thread_counts(self._saved_thread_counts, [1] * len(self._saved_thread_counts))

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                # A library that is no longer at one thread has been set by the user since.
                current = self._get_thread_counts()
                requested = [
                    saved if count == 1 else count
                    for saved, count in zip(self._saved_thread_counts, current, strict=True)
                ]
                self._set_thread_counts(current, requested)

    def reset_after_fork(self, is_acquired_by_caller: bool) -> None:
        """Drop the references of other threads, since only the forking thread exists in the child."""
        self._lock = threading.Lock()
        if self._reference_count:
            self._reference_count = 1
            if not is_acquired_by_caller:
                self.release()

    def _get_thread_counts(self) -> list[int]:
        return [library.num_threads for library in self._libraries]

    def _set_thread_counts(self, current: list[int], requested: list[int]) -> None:
        if requested == current:
            return
        # threadpoolctl makes the first thread that sets OpenBLAS its owner, and ignores all others until
        # that thread exits a `limit`. This `limit` selects no library, so it only releases the ownership.
        with self._controller.select(user_api=[]).limit():
            for library, thread_count in zip(self._libraries, requested, strict=True):
                library.set_num_threads(thread_count)


class _ThreadState(threading.local):
    def __init__(self, controller: ThreadpoolController, libraries: Sequence[Any]) -> None:
        self.limit = _BlasLimit(controller, libraries)
        self.is_limited = False


class BlasAwareThreadPool:
    """Inside `limit_blas_threads`, BLAS has one thread, and `map` has as many as BLAS had before."""

    def __init__(self, controller: ThreadpoolController | None = None) -> None:
        if controller is None:
            controller = ThreadpoolController().select(user_api="blas")
        libraries = controller.lib_controllers
        self._process_limit = _BlasLimit(
            controller, [library for library in libraries if not _has_per_thread_limit(library)]
        )
        self._thread_state = _ThreadState(
            controller, [library for library in libraries if _has_per_thread_limit(library)]
        )
        self._start_pool()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_after_fork)

    def _start_pool(self) -> None:
        self._pool = ShutdownSafeExecutor(_CPU_COUNT, thread_name_prefix="elmx")

    def _reset_after_fork(self) -> None:
        self._process_limit.reset_after_fork(self._thread_state.is_limited)
        self._start_pool()

    def _set_limited(self, is_limited: bool) -> None:
        if is_limited != self._thread_state.is_limited:
            self._thread_state.is_limited = is_limited
            for limit in (self._process_limit, self._thread_state.limit):
                (limit.acquire if is_limited else limit.release)()

    @contextmanager
    def _override_limited(self, is_limited: bool) -> Iterator[None]:
        was_limited = self._thread_state.is_limited
        try:
            self._set_limited(is_limited)
            yield
        finally:
            self._set_limited(was_limited)

    def limit_blas_threads(self) -> AbstractContextManager[None]:
        return self._override_limited(True)

    def restore_blas_threads(self) -> AbstractContextManager[None]:
        """Lift the limit for one large operation, unless the caller is running inside `map`."""
        return self._override_limited(_is_inside_map.get())

    def get_thread_count(self) -> int:
        """Return the number of threads that `map` may use."""
        if _is_inside_map.get():
            return 1
        counts = (
            self._process_limit.get_user_thread_counts() + self._thread_state.limit.get_user_thread_counts()
        )
        return min(counts) if counts else _get_requested_thread_count()

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `function` of each item, in order. The calling thread processes one partition."""
        thread_count = min(len(items), self.get_thread_count())
        if thread_count < 2:
            return [function(item) for item in items]

        def map_partition(offset: int) -> list[Result]:
            _is_inside_map.set(True)
            with self.limit_blas_threads():
                return [function(item) for item in items[offset::thread_count]]

        futures = [
            self._pool.submit(contextvars.copy_context().run, map_partition, i)
            for i in range(1, thread_count)
        ]
        try:
            partitions = [contextvars.copy_context().run(map_partition, 0)]
        finally:
            wait(futures)
        partitions += [future.result() for future in futures]
        return [partitions[i % thread_count][i // thread_count] for i in range(len(items))]
