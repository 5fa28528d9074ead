"""One array of an observation or an action, and how it splits into frames."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zpdrl.errors import InvalidArgumentError
from zpdrl.v1.experience_pb2 import Field

Array = NDArray[Any]

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64"),
)
MAX_ARRAY_BYTES = 4 << 20
# These three are part of the storage format, because the split into frames follows from them.
_INLINE_BYTES = 256
_MIN_STACKED_FRAME_BYTES = 1024
_MAX_DEPTH = 16
_FEW_VALUES = 16  # Up to here, Python compares faster than NumPy.


def as_array(value: Any) -> Array:
    """Also of a tensor that requires grad or is on a GPU, and of a list of those."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value  # NumPy has no such type.
    elif isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [as_array(each) for each in value]
    return np.asarray(value)


class ArraySpec:
    def __init__(self, role: str, field: Field) -> None:
        if len(field.path) > 16 or any(len(key) > 256 for key in field.path):
            raise InvalidArgumentError(f"An {role} field is nested over 16 deep, or has a key of over 256 characters.")
        self._role, self.path = role.partition("[")[0], tuple(field.path)
        self.label = role + "".join(f"[{key!r}]" for key in self.path)
        self.shape = tuple(field.shape)
        if field.dtype not in DTYPES:
            raise InvalidArgumentError(f"{self.label} has dtype {field.dtype[:40]!r}. Use one of {', '.join(DTYPES)}.")
        self.dtype = np.dtype(field.dtype)
        count = math.prod(self.shape[:17])
        self.size = count * self.dtype.itemsize
        if len(self.shape) > 16 or not 0 < self.size <= MAX_ARRAY_BYTES:
            raise InvalidArgumentError(
                f"{self.label} has shape {self.shape[:17]}. It must hold 1 byte to 4 MiB, in at most 16 dimensions."
            )
        if not {len(field.low), len(field.high)} <= {0, 1, count}:
            raise InvalidArgumentError(f"{self.label} needs 0, 1 or {count} values in each of low and high.")
        self._has_bounds = bool(field.low and field.high)
        self.low = self._bound(list(field.low) or [-math.inf])
        self.high = self._bound(list(field.high) or [math.inf])
        self.depth, self.stacked_last = self._guess_stack() if role == "obs" else (0, False)
        self.frame_size = self.size // (self.depth or 1)

    def _bound(self, values: list[float]) -> Any:
        return values[0] if len(values) == 1 else np.reshape(values, self.shape)

    def _guess_stack(self) -> tuple[int, bool]:
        """Frames per value (0 to keep it in the step's record), and whether they lie along the last axis.

        A wrong guess costs space and never data, because the packer checks every stack.
        """
        if self.size <= _INLINE_BYTES:
            return 0, False
        first, last = self.shape[0], self.shape[-1]
        if first <= _MAX_DEPTH and self.size // first >= _MIN_STACKED_FRAME_BYTES:
            return first, False
        if len(self.shape) == 3 and last in (4, 12) and self.size // 4 >= _MIN_STACKED_FRAME_BYTES:
            return 4, True
        return 1, False

    def of(self, value: Any) -> Any:
        for key in self.path:
            value = value[key]
        return value

    def coerce(self, value: Any, lanes: tuple[int, ...] = ()) -> Array:
        """This field of a value, or of one value per lane, in its own dtype."""
        try:
            array: Array = self.of(value)
            if type(array) is not np.ndarray:
                array = as_array(array)
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise InvalidArgumentError(f"{self.label} is missing or is not a NumPy array: {error}") from None
        if array.shape != lanes + self.shape:
            raise InvalidArgumentError(
                f"{self.label} has shape {array.shape}, but the environment's is {lanes + self.shape}. "
                "Pass values as the environment takes and returns them."
            )
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind in "biuf":
            with np.errstate(invalid="ignore"):
                cast = array.astype(self.dtype)
            # Many environments declare float32 and return float64. Any other change of value would be a loss.
            if self.dtype.kind == "f" == array.dtype.kind or np.array_equal(cast, array):
                return cast
        raise InvalidArgumentError(
            f"{self.label} has {array.dtype} values that the environment's {self.dtype} cannot hold. "
            "Pass values as the environment takes and returns them."
        )

    def holds_action(self, array: Array) -> bool:
        """False for a whole-number action outside its space, which a learner would use as an index."""
        if self.dtype.kind == "f":
            return True
        if array.ndim == 0:
            return bool(self.low <= array.item() <= self.high)
        if array.size <= _FEW_VALUES and type(self.low) is type(self.high) is float:
            return all(self.low <= value <= self.high for value in array.ravel().tolist())
        return bool(((array >= self.low) & (array <= self.high)).all())

    def check_action(self, array: Array) -> None:
        if not self.holds_action(array):
            raise InvalidArgumentError(f"{self.label} {array} is outside the {self._role} space, {self.describe()}.")

    def check_not_nan(self, data: bytes) -> None:
        """Takes the bytes of any number of values."""
        if self.dtype.kind == "f":
            values = np.frombuffer(data, self.dtype)
            if any(map(math.isnan, values.tolist())) if len(values) <= _FEW_VALUES else np.isnan(values).any():
                raise InvalidArgumentError(
                    f"{self.label} holds NaN, which would spoil any network that learns from it. "
                    "Check the environment and the policy, or replace it in a wrapper."
                )

    def frames_first(self, value: bytes) -> bytes:
        """A value's bytes with one frame after another."""
        if not self.stacked_last:
            return value
        pixels = np.frombuffer(value, np.uint8).reshape(-1, self.depth, self._group_bytes())
        return pixels.transpose(1, 0, 2).tobytes()

    def stack(self, frames: Array, slots: Array, out: Array) -> None:
        """Fills each row of `out` with the frames that the same row of `slots` names."""
        target = out.reshape(len(out), -1).view(np.uint8)
        if self.stacked_last:
            pixels = target.reshape(len(out), -1, self.depth, self._group_bytes())
            for plane in range(self.depth):
                pixels[:, :, plane] = frames[slots[:, plane]].reshape(len(out), -1, self._group_bytes())
        else:
            # The default mode would copy through a buffer.
            frames.take(slots, axis=0, out=target.reshape(len(out), self.depth, -1), mode="clip")

    def _group_bytes(self) -> int:
        return self.shape[-1] // self.depth * self.dtype.itemsize

    def agrees_with(self, other: "ArraySpec") -> bool:
        if (self.path, self.dtype, self.shape) != (other.path, other.dtype, other.shape):
            return False
        if not (self._has_bounds and other._has_bounds):
            return True
        # Not exactly, because a client may have typed float32 bounds as decimals.
        return np.allclose(self.low, other.low, rtol=1e-6) and np.allclose(self.high, other.high, rtol=1e-6)

    def describe(self) -> str:
        low, high = (np.array2string(np.ravel(bound), threshold=8, precision=4) for bound in (self.low, self.high))
        return f"{self.dtype} {self.shape} from {low} to {high}"
