"""Specifications of a model's arrays, which are validated before any kernel reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, to_readonly

#: Dense arrays and `Csr` matrices by name.
type State = dict[str, Any]


@dataclass(frozen=True)
class Floats:
    """Specifies an array of finite floats.

    Attributes:
        shape: The expected shape. A dimension of None can have any length.
        dtype: The NumPy dtype.
        allows_nan: Whether values that are not finite are valid.
    """

    shape: tuple[int | None, ...]
    dtype: Any = np.float32
    allows_nan: bool = False

    def is_valid(self, array: Any) -> bool:
        """Validate an array against this specification.

        Args:
            array: The array to validate.

        Returns:
            Whether its dtype, shape and values are valid.
        """
        if not _has_dtype_and_shape(array, self.dtype, self.shape):
            return False
        if self.allows_nan or array.size == 0:
            return True
        return bool(np.isfinite([array.min(), array.max()]).all())


@dataclass(frozen=True)
class Indices:
    """Specifies an array of indices.

    Attributes:
        shape: The expected shape. A dimension of None can have any length.
        below: The exclusive upper bound of the values. The lower bound is 0.
        dtype: The NumPy dtype.
    """

    shape: tuple[int | None, ...]
    below: int
    dtype: Any = np.int32

    def is_valid(self, array: Any) -> bool:
        if not _has_dtype_and_shape(array, self.dtype, self.shape):
            return False
        return array.size == 0 or bool(array.min() >= 0 and array.max() < self.below)


@dataclass(frozen=True)
class Sparse:
    """Specifies a `Csr` matrix.

    Attributes:
        height: The number of rows.
        width: The exclusive upper bound of the column indices.
        allows_nan: Whether values that are not finite are valid.
    """

    height: int
    width: int
    allows_nan: bool = False

    def is_valid(self, rows: Any) -> bool:
        return (
            isinstance(rows, Csr)
            and _has_dtype_and_shape(rows.starts, np.int64, (self.height + 1,))
            and rows.starts[0] == 0
            and bool((rows.starts[1:] >= rows.starts[:-1]).all())
            and Indices((rows.starts[-1],), self.width).is_valid(rows.columns)
            and Floats((rows.starts[-1],), allows_nan=self.allows_nan).is_valid(rows.values)
        )


type Layout = Mapping[str, Floats | Indices | Sparse]


def _has_dtype_and_shape(array: Array, dtype: Any, shape: tuple[int | None, ...]) -> bool:
    return (
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(
            expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
        )
    )


def find_invalid_array(state: State, layout: Layout) -> str | None:
    """Return the name of the first array in which `state` and `layout` disagree, or None.

    The array is missing, undeclared, of the wrong dtype or shape, or out of range.
    """
    for name in sorted(state.keys() | layout.keys()):
        if name not in state or name not in layout or not layout[name].is_valid(state[name]):
            return name
    return None


def conform_state(state: State, layout: Layout) -> State:
    """Return `state` with each dense array read-only and of the dtype that `layout` declares."""
    return {
        name: to_readonly(value, specification.dtype)
        if isinstance(specification := layout.get(name), Floats | Indices)
        else value
        for name, value in state.items()
    }
