"""Tells pictures and grids from vectors by their shape. Networks and the defaults of settings go by that."""

from typing import Literal

_SMALLEST_PIXELS = 36  # below this, the Nature network's convolutions leave nothing
_SMALLEST_GRID = 3


def height_axis(shape: tuple[int, ...]) -> int:
    """Height and width are the neighbouring axes with the largest area; all the others are channels."""
    return max(range(len(shape) - 1), key=lambda axis: shape[axis] * shape[axis + 1])


def family_of_shape(shape: tuple[int, ...]) -> Literal["vector", "grid", "pixels"]:
    """Whether an array is a picture, a small grid of channels, or just numbers."""
    if not 2 <= len(shape) <= 4:
        return "vector"
    side = min(shape[height_axis(shape) :][:2])
    if side >= _SMALLEST_PIXELS:
        return "pixels"
    return "grid" if len(shape) == 3 and side >= _SMALLEST_GRID else "vector"
