"""Two emulated devices: their memory, their streams, and a log of their operations.

Operations run immediately, but are checked as if they ran as late as CUDA allows. Each stream, and the host,
has a vector clock: for every stream, its last step that is known to have happened before. Accessing memory
that another stream may still be using is a race.
"""

import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

DEVICE_COUNT = 2
DEVICE_BYTES = 2**34


class RaceError(AssertionError):
    """On a GPU, the result would depend on timing."""


class OutOfMemoryError(MemoryError):
    pass


@dataclass
class OperationCounts:
    launches: list = field(default_factory=list)
    """The name and the shape of the result of each kernel or library call."""
    synchronizations: int = 0
    """Waits by the host that leave a stream with nothing to do."""
    uploaded: int = 0
    overlapped: int = 0
    """The uploaded bytes that did not have to wait for a kernel launched before them."""
    downloaded: int = 0


class _ThreadState(threading.local):
    def __init__(self):
        self.device, self.streams, self.raises_linalg = 0, {}, False
        self.outer_devices, self.outer_streams = [], []


class Machine:
    def __init__(self):
        self.current, self.lock = _ThreadState(), threading.RLock()
        self.used_bytes_by_device = Counter()
        self.host_clock = Counter()
        self.default_streams = {}
        self.reset()

    def reset(self):
        self.counts, self.limits = OperationCounts(), Counter()
        self.pending_races, self.pinned_reads = [], []

    @contextmanager
    def count_operations(self):
        self.counts = OperationCounts()
        try:
            yield self.counts
        finally:
            self.counts = OperationCounts()

    def raise_pending_races(self):
        if self.pending_races:
            raise RaceError(self.pending_races.pop())

    def get_current_stream(self):
        device = self.current.device
        if device not in self.default_streams:
            self.default_streams[device] = Stream()
        return self.current.streams.get(device, self.default_streams[device])

    def enqueue_step(self, reads=(), writes=()):
        """Queue one step on the current stream."""
        with self.lock:
            self.raise_pending_races()
            stream = self.get_current_stream()
            stream.clock |= self.host_clock
            stream.clock[stream] += 1
            for memory in reads:
                memory.record_access(stream, is_write=False)
            for memory in writes:
                memory.record_access(stream, is_write=True)
            return stream

    def launch(self, name, shape, reads, writes):
        stream = self.enqueue_step(reads, writes)
        stream.last_kernel = stream.clock[stream]
        self.counts.launches.append((name, shape))

    def upload(self, source, memory):
        stream = self.enqueue_step(writes=[memory])
        compute = self.default_streams[self.current.device]
        self.counts.uploaded += memory.size
        self.counts.overlapped += memory.size * (compute.last_kernel > stream.clock[compute])
        if is_pinned(source):
            self.pinned_reads.append((stream, stream.clock[stream], source, source.copy()))

    def synchronize_host(self, clock):
        """Record that the steps in `clock` happened before the host's next action."""
        with self.lock:
            self.host_clock |= clock
            pending, self.pinned_reads = self.pinned_reads, []
            for stream, step, source, snapshot in pending:
                if not np.array_equal(source, snapshot, equal_nan=True):
                    raise RaceError("Pinned memory was overwritten while a transfer was reading it.")
                if step > self.host_clock[stream]:
                    self.pinned_reads.append((stream, step, source, snapshot))


class PinnedBuffer(bytearray):
    """Page-locked host memory, which a transfer reads in place."""


def is_pinned(source):
    while isinstance(source, np.ndarray):
        source = source.base
    return isinstance(source, PinnedBuffer)


class Allocation:
    """One allocation. Once freed, the pool gives it to the next one on the same stream without waiting."""

    size = 0

    def __init__(self, size):
        self.device, self.stream = machine.current.device, machine.get_current_stream()
        self.last_write, self.last_access = Counter(), Counter()
        if machine.used_bytes_by_device[self.device] + size > (machine.limits[self.device] or DEVICE_BYTES):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        self.size = size
        machine.used_bytes_by_device[self.device] += size

    def record_access(self, stream, is_write):
        conflicting = self.last_access if is_write else self.last_write
        if any(
            step > stream.clock[other] for other, step in conflicting.items() if other.device == stream.device
        ):
            raise RaceError("A stream used memory without waiting for another stream's work on it.")
        self.last_access[stream] = stream.clock[stream]
        if is_write:
            self.last_write[stream] = stream.clock[stream]

    def __del__(self):
        machine.used_bytes_by_device[self.device] -= self.size
        for other, step in self.last_access.items():
            if other.device == self.device and step > max(
                self.stream.clock[other], machine.host_clock[other]
            ):
                machine.pending_races.append(
                    "Memory went back to the pool while another stream was still using it."
                )


class Event:
    def __init__(self, stream):
        self._stream, self._clock = stream, stream.clock.copy()

    @property
    def done(self):
        return self._clock <= machine.host_clock

    def synchronize(self):
        is_latest = self._clock[self._stream] == self._stream.clock[self._stream]
        machine.counts.synchronizations += is_latest and not self.done
        machine.synchronize_host(self._clock)


class Stream:
    def __init__(self, non_blocking=False):
        self.device, self.clock, self.last_kernel = machine.current.device, Counter(), 0
        if not non_blocking and self.device in machine.default_streams:
            raise NotImplementedError(
                "A blocking stream is serialized with the default stream; got non_blocking=False."
            )

    def __enter__(self):
        if self.device != machine.current.device:
            raise RuntimeError(f"This stream was not created on device {machine.current.device}.")
        machine.current.outer_streams.append(machine.get_current_stream())
        machine.current.streams[self.device] = self
        return self

    def __exit__(self, *exception):
        machine.current.streams[self.device] = machine.current.outer_streams.pop()

    def record(self):
        return Event(self)

    def wait_event(self, event):
        self.clock |= event._clock

    def synchronize(self):
        machine.counts.synchronizations += 1
        machine.synchronize_host(self.clock)


class Device:
    def __init__(self, device=None):
        self.id = machine.current.device if device is None else device

    def __enter__(self):
        machine.current.outer_devices.append(machine.current.device)
        machine.current.device = self.id
        return self

    def __exit__(self, *exception):
        machine.current.device = machine.current.outer_devices.pop()

    @property
    def mem_info(self):
        return DEVICE_BYTES - machine.used_bytes_by_device[self.id], DEVICE_BYTES

    def synchronize(self):
        with self:
            machine.get_current_stream().synchronize()


class MemoryPool:
    """A pool that caches no freed memory."""

    def used_bytes(self):
        return machine.used_bytes_by_device[machine.current.device]

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def get_limit(self):
        return machine.limits[machine.current.device]

    def set_limit(self, size=None):
        machine.limits[machine.current.device] = size or 0


machine = Machine()
