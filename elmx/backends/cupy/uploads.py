"""Copy host rows to the GPU while it computes on earlier ones.

`cupy.asarray` copies through a pinned buffer, which it guards until the transfer ends. Run on a stream of its
own, that transfer does not queue behind the kernels. Two orderings are left to this module: the kernels must
wait for the transfer, and the destination must outlive their read, or the memory pool reuses it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import cupy
import numpy as np

from elmx.backends.device_cache import DeviceCachedArray

CHUNK_BYTES = 2**24  # saturates the bus, yet transfers while the next chunk is copied to pinned memory
MAX_PENDING_BYTES = 2**28  # bounds the queued transfers, and so the pinned memory


@cache
def _get_copy_stream(device: int) -> Any:
    """Return the device's one copy stream, since the memory pool keeps a free list for each stream."""
    return cupy.cuda.Stream(non_blocking=True)


class _UploadQueue:
    """The pending transfers to the current device, within one scope."""

    def __init__(self) -> None:
        self.device: int = cupy.cuda.Device().id
        self._pending: deque[tuple[Any, cupy.ndarray]] = deque()
        self._pending_bytes = 0

    def write(self, rows: np.ndarray, out: cupy.ndarray) -> cupy.ndarray:
        compute_stream, copy_stream = cupy.cuda.get_current_stream(), _get_copy_stream(self.device)
        # The GPU transposes a column-major array much faster than the host would.
        order = "F" if rows.strides[0] < rows.strides[-1] else "C"
        chunk_size = max(1, CHUNK_BYTES // max(1, rows[:1].nbytes))
        for start in range(0, len(rows), chunk_size):
            with copy_stream:
                chunk = cupy.asarray(rows[start : start + chunk_size], order=order)
            compute_stream.wait_event(copy_stream.record())
            out[start : start + chunk_size] = chunk
            self._pending.append((compute_stream.record(), chunk))
            self._pending_bytes += chunk.nbytes
            self._free_completed_chunks()
        return out

    def _free_completed_chunks(self) -> None:
        """Free the chunks that have been read. During a wait here, the GPU still has queued work."""
        while self._pending and (self._pending[0][0].done or self._pending_bytes > MAX_PENDING_BYTES):
            self._pending[0][0].synchronize()
            self._pending_bytes -= self._pending.popleft()[1].nbytes

    def synchronize(self) -> None:
        """Wait for every transfer, after which the caller may overwrite rows that were already pinned."""
        for read_event, _ in reversed(self._pending):
            if not read_event.done:
                read_event.synchronize()
        self._pending.clear()


_current_queue: ContextVar[_UploadQueue | None] = ContextVar("elmx_uploads", default=None)


@contextmanager
def open_upload_queue() -> Iterator[_UploadQueue]:
    """Allow asynchronous uploads. The outermost context on each device waits for them on exit."""
    queue = _current_queue.get()
    if queue is not None and queue.device == cupy.cuda.Device().id:
        yield queue
        return
    queue = _UploadQueue()
    token = _current_queue.set(queue)
    try:
        yield queue
    finally:
        _current_queue.reset(token)
        queue.synchronize()


def upload_overlapped(rows: np.ndarray, out: cupy.ndarray) -> cupy.ndarray:
    """Queue `out[...] = rows` before any later work on the current stream, and return `out`."""
    with open_upload_queue() as queue:
        return queue.write(rows, out)


def upload_blocking(rows: np.ndarray, out: cupy.ndarray) -> cupy.ndarray:
    out[...] = cupy.asarray(rows, blocking=True)
    return out


class CuPyCachedArray(DeviceCachedArray):
    """A host array with a buffer of the same shape on the current device."""

    def __init__(
        self, host_array: np.ndarray, write: Callable[[np.ndarray, cupy.ndarray], cupy.ndarray]
    ) -> None:
        super().__init__(host_array)
        self._device_array, self._write, self._uploaded_row_count = (
            cupy.empty(host_array.shape, host_array.dtype.name),
            write,
            0,
        )
        self.device = self._device_array.device

    def upload_until(self, stop: int) -> cupy.ndarray:
        if stop > self._uploaded_row_count:
            self._write(
                self.host_array[self._uploaded_row_count : stop],
                self._device_array[self._uploaded_row_count : stop],
            )
            self._uploaded_row_count = stop
        return self._device_array
