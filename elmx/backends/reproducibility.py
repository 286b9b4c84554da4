"""Keep rounding the same from run to run, for the searches whose choices it can change.

Whether a fused kernel repays its start-up depends on the state of the kernel cache, and its rounding differs
from that of the generic products. Within `require_repeatable_rounding`, the choice depends on the job alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_required = ContextVar("elmx_repeatable_rounding", default=False)


@contextmanager
def require_repeatable_rounding() -> Iterator[None]:
    token = _is_required.set(True)
    try:
        yield
    finally:
        _is_required.reset(token)


def is_repeatable_rounding_required() -> bool:
    return _is_required.get()
