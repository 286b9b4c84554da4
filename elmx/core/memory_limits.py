"""Refuse a job whose matrices do not fit, before any of them is allocated."""

from elmx.backends import Backend


def require_memory(backend: Backend, size: int, matrix_count: int, subject: str, advice: str) -> None:
    """Raise `MemoryError` if `matrix_count` float64 matrices of `size` × `size` exceed the free memory."""
    required_bytes = 8 * matrix_count * size**2
    # Querying the free memory is slow, so small jobs skip it.
    if required_bytes > 2**27 and required_bytes > (free_bytes := backend.get_free_memory()):
        raise MemoryError(
            f"{subject} needs about {required_bytes:,} bytes ({required_bytes / 1e9:.1f} GB) of memory, "
            f"and {free_bytes / 1e9:.1f} GB is free. {advice}"
        )
