"""Axis-aligned voxel grids and the values on them. Coordinates are in mm, in the order of the array axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Region = tuple[slice, ...]
"""One slice per array axis, each with an explicit start and stop."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel grid. `origin` is the center of the first voxel."""

    shape: tuple[int, ...]
    spacing: Array
    origin: Array

    @classmethod
    def from_center(cls, shape: ArrayLike, spacing: ArrayLike, center: ArrayLike = 0.0) -> "Grid":
        """Create a grid around a center point. A scalar argument applies to all three axes."""
        counts, steps = np.broadcast_to(shape, 3), np.broadcast_to(spacing, 3).astype(float)
        return cls(tuple(int(n) for n in counts), steps, np.asarray(center) - (counts - 1) * steps / 2)

    @classmethod
    def from_bounds(cls, low: ArrayLike, high: ArrayLike, spacing: ArrayLike, multiple: int = 1) -> "Grid":
        """Create the smallest grid that covers a box and has the same center.

        Args:
            low: The box's minimum corner, in mm.
            high: The box's maximum corner, in mm.
            spacing: Voxel spacing in mm, one value or one per axis.
            multiple: Each voxel count is rounded up to a multiple of this.
        """
        start, end = np.asarray(low), np.asarray(high)
        counts = np.maximum(np.ceil((end - start) / np.asarray(spacing) / multiple - 1e-4), 1) * multiple
        return cls.from_center(counts, spacing, (start + end) / 2)

    @property
    def low(self) -> Array:
        """The outer corner of the first voxel."""
        return self.origin - self.spacing / 2

    @property
    def high(self) -> Array:
        """The outer corner of the last voxel."""
        return self.low + self.spacing * self.shape

    @property
    def center(self) -> Array:
        return (self.low + self.high) / 2

    @property
    def voxel_volume(self) -> float:
        """In mm³."""
        return float(self.spacing.prod())

    @property
    def slice_axis(self) -> int:
        """The axis with the largest spacing. A tie goes to the last, which is perpendicular to sagittal slices."""
        return int(2 - self.spacing[::-1].argmax())

    def with_spacing(self, spacing: ArrayLike, multiple: int = 1) -> "Grid":
        """Return a grid that covers this one at `spacing` mm, with voxel counts that are multiples of `multiple`."""
        return Grid.from_bounds(self.low, self.high, spacing, multiple)

    def get_axis_coordinates(self, axis: int) -> Array:
        """Return the coordinates of the voxel centers along `axis`."""
        return self.origin[axis] + self.spacing[axis] * np.arange(self.shape[axis])

    def get_points(self) -> Array:
        """Return every voxel's center, shaped (*shape, 3)."""
        coordinates = (self.get_axis_coordinates(axis).astype(np.float32) for axis in range(3))
        return np.stack(np.meshgrid(*coordinates, indexing="ij", copy=False), axis=-1)

    def get_mask_points(self, mask: Array) -> Array:
        """Return the centers of the voxels in `mask`, shaped (N, 3), in C order."""
        # np.argwhere is several times slower on a 3D array.
        indices = np.unravel_index(np.flatnonzero(mask), mask.shape)
        coordinates = [self.origin[axis] + self.spacing[axis] * np.arange(mask.shape[axis]) for axis in range(3)]
        return np.column_stack([coordinates[axis].astype(np.float32)[indices[axis]] for axis in range(3)])

    def contains_points(self, points: Array) -> Array:
        """Return whether each of `points`, shaped (..., 3), lies within the grid's outer corners."""
        is_inside = np.ones(points.shape[:-1], bool)
        for axis, (low, high) in enumerate(zip(self.low, self.high, strict=True)):  # Faster than `all` over 3 values.
            is_inside &= (points[..., axis] >= low) & (points[..., axis] <= high)
        return is_inside

    def touches_boundary(self, bounds: "Grid") -> bool:
        """Return whether this grid comes within 0.1 mm of a face of the larger grid `bounds`."""
        return bool(min((self.low - bounds.low).min(), (bounds.high - self.high).min()) < 0.1)

    def get_region(self, low: ArrayLike, high: ArrayLike) -> Region:
        """Return the region, possibly empty, of the voxels whose centers lie between the corners `low` and `high`."""
        starts = np.clip(np.ceil((np.asarray(low) - self.origin) / self.spacing - 1e-4), 0, self.shape)
        stops = np.clip(np.floor((np.asarray(high) - self.origin) / self.spacing + 1e-4) + 1, starts, self.shape)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))

    def get_bounding_box(self, mask: Array, margin: float) -> Region:
        """Return the bounding box of a non-empty mask, enlarged by `margin` mm and clipped to the grid."""
        projection = np.asarray(mask.any(axis=0))
        profiles = mask.any(axis=(1, 2)), projection.any(axis=1), projection.any(axis=0)
        indices = [np.flatnonzero(profile) for profile in profiles]
        first, last = (self.origin + self.spacing * [occupied[end] for occupied in indices] for end in (0, -1))
        return self.get_region(first - margin, last + margin)

    def __getitem__(self, region: Region) -> "Grid":
        shape = tuple(extent.stop - extent.start for extent in region)
        return Grid(shape, self.spacing, self.origin + self.spacing * [extent.start for extent in region])


def create_enclosing_grid(grids: Sequence[Grid], spacing: float, multiple: int = 1) -> Grid:
    """Create the smallest grid at `spacing` mm that covers all `grids`, with voxel counts divisible by `multiple`."""
    low, high = np.min([grid.low for grid in grids], axis=0), np.max([grid.high for grid in grids], axis=0)
    return Grid.from_bounds(low, high, spacing, multiple)


@dataclass(frozen=True, eq=False)
class Volume:
    """Values shaped like the grid, with an optional last axis of channels."""

    values: Array
    grid: Grid

    def __getitem__(self, region: Region) -> "Volume":
        return Volume(self.values[region], self.grid[region])

    def get_channel(self, index: int) -> "Volume":
        """Return a view of one channel."""
        return Volume(self.values[..., index], self.grid)

    def reorient(self, order: tuple[int, ...], signs: tuple[int, ...]) -> "Volume":
        """Return a view whose axis n is this volume's axis `order[n]`, flipped where `signs[n]` is -1."""
        values = self.values.transpose(order)[tuple(slice(None, None, sign) for sign in signs)]
        axes = list(order)
        return Volume(values, Grid.from_center(values.shape, self.grid.spacing[axes], self.grid.center[axes] * signs))

    def with_values(self, values: Array) -> "Volume":
        """Return a volume with `values` on the same grid."""
        return Volume(values, self.grid)
