"""The decorators that compile Numba kernels, and basic kernels that others share."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from kithrec.compute.kernel_cache import KernelCache

type Array = NDArray[Any]

_NUMBA_OPTIONS = {
    "nogil": True,
    # Full fastmath would optimise away the checks for NaN and infinity.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    # Disable reference counting, so that threads do not contend on shared arrays.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Logs one message when the first of kithrec's kernels starts to compile."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        module_name = compile_event.data["dispatcher"].__module__
        if not self.has_logged and module_name.startswith("kithrec."):
            self.has_logged = True
            logging.getLogger("kithrec").info(
                "Compiling kernels for this machine. This takes a while, but only once."
            )

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first call, and cache it on disk.

    A kernel is single-threaded, releases the GIL, allocates nothing and checks no bounds.
    """
    compiled = numba.njit(**_NUMBA_OPTIONS)(function)
    # Numba raises RuntimeError if no cache directory is writable.
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return cast(F, compiled)


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that only kernels call. Without a Python wrapper it compiles faster."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_NUMBA_OPTIONS)(function))


def inlined_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that is inlined into its callers, which lets it return an array slice."""
    return cast(F, numba.njit(inline="always", **_NUMBA_OPTIONS)(function))


def to_readonly(array: Array, dtype: Any = None) -> Array:
    """Return a contiguous read-only view of `array`, converted to `dtype` if it is given.

    Fitted and memory-mapped arrays then have one Numba type, and share one compiled kernel.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


@inner_kernel
def dot(left: Array, right: Array) -> Any:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@inner_kernel
def add_scaled(target: Array, scale: Any, source: Array) -> None:
    for k in range(len(target)):
        target[k] += scale * source[k]


@inner_kernel
def approximate_log2p(value: Any) -> Any:
    """Approximate log2(1 + value) from the float's bits: linear between exact powers of two."""
    bits = np.float32(np.float32(value) + np.float32(1)).view(np.int32)
    return np.float32(np.int32(bits - np.int32(127 << 23))) * np.float32(2.0**-23)


@inner_kernel
def approximate_signed_log2p(value: Any) -> Any:
    return np.float32(np.copysign(approximate_log2p(abs(value)), np.float32(value)))


@inner_kernel
def fill_zeros(target: Array) -> None:
    for k in range(len(target)):
        target[k] = 0
