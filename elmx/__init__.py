"""Fast Extreme Learning Machines on NumPy, CuPy and JAX.

The public names are listed in `__init__.pyi`. They are imported on first use, so that `elmx --help` and Dask
workers do not wait for what they never call.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
