"""This module limits the threads of NumPy's and SciPy's linear algebra during a search."""

from contextlib import AbstractContextManager
from functools import cache

# The controller knows only the libraries that have been loaded, and SciPy has a BLAS of its own.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[object]:
    """Return a context for products so small that threads would only wait for each other."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> ThreadpoolController:
    """Find the libraries once, since that takes as long as fitting a small model."""
    return ThreadpoolController()
