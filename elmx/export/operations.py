"""The operations that every export format supports."""

from collections.abc import Callable
from typing import Any

from elmx.backends.formulas import SymbolicOperations

_ELEMENTWISE_OPERATIONS = (
    *("abs", "negative", "exp", "log", "sqrt", "sin", "tanh", "sign", "isnan"),
    *("add", "subtract", "multiply", "divide", "remainder", "minimum", "maximum", "greater", "where"),
)
"""The elementwise operations that every format supports. Comparisons give 0 or 1."""


class _ExportOperations(SymbolicOperations):
    """Rejects the operations that a format lacks, or composes them from those that all formats have."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _ELEMENTWISE_OPERATIONS:
            raise ValueError(f"The model needs {name!r}, which cannot be exported.")
        return super().__getattr__(name)

    def heaviside(self, x: Any, at_zero: float) -> Any:
        return at_zero + (1 - at_zero) * self.greater(x, 0) - at_zero * self.greater(0, x)

    def arcsinh(self, x: Any) -> Any:
        """Return sign(x) · log(|x| + √(x² + 1)), which never cancels: onnxruntime has no float64 Asinh.

        The larger of |x| and 1 is taken out of the logarithm so that the square cannot overflow.
        """
        larger = self.maximum(self.abs(x), 1)
        a, b = self.abs(x) / larger, 1 / larger
        return self.sign(x) * (self.log(larger) + self.log(a + self.sqrt(a * a + b * b)))


EXPORT_OPS: Any = _ExportOperations()
