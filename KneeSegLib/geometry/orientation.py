"""Conversion between an image's own grid and the anatomical frame."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import SimpleITK as sitk

from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Grid, Volume


@dataclass(frozen=True, eq=False)
class ImageOrientation:
    """An image's axes, permuted and flipped to run superior, posterior and left, with 0 at the image's center.

    Neither direction interpolates, so an oblique scan stays oblique and keeps its slices.

    Attributes:
        size: The image's voxel counts, in (i, j, k) order.
        spacing: Its spacing in mm, in (i, j, k) order.
        origin: Its origin in LPS mm.
        direction: Its direction matrix, row by row.
        order: For each anatomical axis, the index of that axis in the image's array (k, j, i).
        signs: For each anatomical axis, -1 if it runs against the array's axis, otherwise 1.
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    order: tuple[int, ...]
    signs: tuple[int, ...]

    @classmethod
    def from_image(cls, image: sitk.Image) -> "ImageOrientation":
        """Match each axis of a 3D image to the closest anatomical axis."""
        cosines = np.reshape(image.GetDirection(), (3, 3))[::-1, ::-1]
        order = max(permutations(range(3)), key=lambda order: np.abs(cosines[range(3), order]).sum())
        signs = tuple(1 if cosine > 0 else -1 for cosine in cosines[range(3), order])
        return cls(image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection(), order, signs)

    @classmethod
    def from_grid(cls, grid: Grid) -> "ImageOrientation":
        """Return the orientation of an axis-aligned LPS image at the position of `grid`."""
        spacing, origin = (tuple(values[::-1].tolist()) for values in (grid.spacing, grid.origin))
        return cls(grid.shape[::-1], spacing, origin, tuple(np.eye(3).ravel().tolist()), (0, 1, 2), (1, 1, 1))

    def reorient(self, order: tuple[int, ...], signs: tuple[int, ...]) -> "ImageOrientation":
        """Return the orientation whose axis n is this one's axis `order[n]`, times `signs[n]`."""
        new_order = tuple(self.order[axis] for axis in order)
        new_signs = tuple(self.signs[axis] * sign for axis, sign in zip(order, signs, strict=True))
        return replace(self, order=new_order, signs=new_signs)

    def with_spacing(self, spacing: float) -> "ImageOrientation":
        """Return the orientation of the largest isotropic image of `spacing` mm inside this one, with its center."""
        extent = np.multiply(self.size, self.spacing)
        size = np.maximum(np.floor(extent / spacing + 1e-4), 1)
        offset = (extent - self.spacing - (size - 1) * spacing) / 2
        origin = self.origin + np.reshape(self.direction, (3, 3)) @ offset
        return replace(self, size=tuple(map(int, size)), spacing=(float(spacing),) * 3, origin=tuple(origin.tolist()))

    @property
    def grid(self) -> Grid:
        """The image's voxels in the anatomical frame."""
        return Grid.from_center(np.take(self.size[::-1], self.order), np.take(self.spacing[::-1], self.order))

    @property
    def to_lps(self) -> Affine:
        """The transform from the anatomical frame to the image's physical space (x, y, z in LPS)."""
        direction = np.reshape(self.direction, (3, 3))
        center = self.origin + direction @ ((np.array(self.size) - 1) * self.spacing / 2)
        return Affine(direction[:, ::-1][:, self.order] * self.signs, center)

    @property
    def _flips(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, sign) for sign in self.signs)

    def reorient_array(self, array: Array) -> Array:
        """Return a view, on `grid`, of an array in the image's order (k, j, i)."""
        return array.transpose(self.order)[self._flips]

    def to_volume(self, array: Array) -> Volume:
        """Return an array in the image's order (k, j, i) as a contiguous volume on `grid`."""
        return Volume(np.ascontiguousarray(self.reorient_array(array)), self.grid)

    def bin_image(self, image: sitk.Image, max_spacing: float) -> Volume:
        """Return `image` in the anatomical frame, with voxels averaged into blocks of up to `max_spacing` mm."""
        factors = np.clip(max_spacing // np.array(self.spacing), 1, self.size).astype(int)
        if factors.max() == 1:
            return self.to_volume(sitk.GetArrayViewFromImage(image))
        blocks = sitk.BinShrink(image, factors.tolist())
        # BinShrink drops incomplete blocks.
        pad_widths = [(0, int(remainder > 0)) for remainder in (self.size % factors)[::-1]]
        values = self.to_volume(np.pad(sitk.GetArrayViewFromImage(blocks), pad_widths, "edge")).values
        grid, spacing = self.grid, self.grid.spacing * np.take(factors[::-1], self.order)
        excess_extent = spacing * values.shape - (grid.high - grid.low)
        return Volume(values, Grid.from_center(values.shape, spacing, excess_extent * self.signs / 2))

    def to_image(self, values: Array) -> sitk.Image:
        """Return values on `grid` as an image with exactly the original's geometry."""
        image = sitk.GetImageFromArray(np.ascontiguousarray(values[self._flips].transpose(np.argsort(self.order))))
        image.SetSpacing(self.spacing)
        image.SetOrigin(self.origin)
        image.SetDirection(self.direction)
        return image

    def to_physical_image(self, volume: Volume) -> sitk.Image:
        """Return a volume on any grid of the anatomical frame as an image in the original's physical space."""
        image, to_lps = sitk.GetImageFromArray(volume.values), self.to_lps
        image.SetSpacing(volume.grid.spacing[::-1].tolist())
        image.SetOrigin((to_lps.matrix @ volume.grid.origin + to_lps.translation).tolist())
        image.SetDirection(to_lps.matrix[:, ::-1].ravel().tolist())
        return image


def reorient_to_anatomical(image: sitk.Image) -> tuple[Volume, ImageOrientation]:
    """Return a copy of a 3D image's voxels in the anatomical frame, and the orientation that converts them back."""
    orientation = ImageOrientation.from_image(image)
    values = orientation.reorient_array(sitk.GetArrayViewFromImage(image))
    return Volume(np.array(values, order="C"), orientation.grid), orientation
