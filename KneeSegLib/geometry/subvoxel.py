"""A segmentation at sub-voxel precision, together with the voxel labels that it agrees with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import STRUCTURES
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.label_counts import count_labels
from KneeSegLib.geometry.orientation import ImageOrientation

_GRID_TOLERANCE_MM = 0.02


@dataclass(frozen=True, eq=False)
class SubvoxelSegmentation:
    """An immutable value from which smooth surfaces are built. It contains no image intensities and no text.

    All grids and transforms are in the anatomical frame of `orientation`, in mm.

    Attributes:
        orientation: The geometry of the label image.
        label_values: The labels on `orientation.grid`, as uint8.
        bounds: The field of view, at which the surfaces are closed.
        maps: By structure key, uint8 probabilities that exceed 127 inside. A cartilage's map includes its bone.
        deformations: By bone key, the pose and displacement field of the bundled deformation model, if it was fitted.
    """

    orientation: ImageOrientation
    label_values: Array
    bounds: Grid
    maps: Mapping[str, Volume]
    deformations: Mapping[str, tuple[Affine, Volume]] = field(default_factory=dict)

    @property
    def labels(self) -> sitk.Image:
        """A new image of the labels, without metadata."""
        return self.orientation.to_image(self.label_values)

    @cached_property
    def labeled_keys(self) -> tuple[str, ...]:
        """The keys of the structures that have at least one voxel."""
        counts = count_labels(self.label_values)
        return tuple(structure.key for structure in STRUCTURES if counts[structure.label])

    def find_changed_keys(self, previous: "SubvoxelSegmentation") -> list[str]:
        """Return the keys whose maps differ from those of `previous`, from which this value was derived."""
        return [key for key in {**previous.maps, **self.maps} if self.maps.get(key) is not previous.maps.get(key)]

    def matches_grid(self, image: sitk.Image) -> bool:
        """Return whether the voxels of the 3D `image` coincide with those of the labels, in any axis order."""
        other = self._align_orientation(image)
        corners = np.array(list(product(*zip(other.grid.low, other.grid.high, strict=True))))
        own_corners = np.array(list(product(*zip(self.orientation.grid.low, self.orientation.grid.high, strict=True))))
        offsets = other.to_lps(corners) - self.orientation.to_lps(own_corners)
        return other.grid.shape == self.label_values.shape and bool(np.abs(offsets).max() < _GRID_TOLERANCE_MM)

    def reorient_labels(self, labels: sitk.Image) -> Array:
        """Return a copy of the voxels of `labels` in the axis order of `label_values`.

        Raises:
            InputError: If `labels` is on another grid.
        """
        if not self.matches_grid(labels):
            raise InputError(
                f"`subvoxel` does not belong to these labels: it is for size {self.orientation.size} at "
                f"{np.round(self.orientation.origin, 1)} mm, got {labels.GetSize()} at "
                f"{np.round(labels.GetOrigin(), 1)} mm."
            )
        values = self._align_orientation(labels).reorient_array(sitk.GetArrayViewFromImage(labels))
        return np.array(values, np.uint8, order="C")

    def get_maps(self, orientation: ImageOrientation) -> dict[str, Volume]:
        """Return the maps from 0 to 1 in the frame of `orientation`, whose axes must be parallel to the labels'."""
        transform = orientation.to_lps.inverse() @ self.orientation.to_lps
        permutation = _find_axis_permutation(transform)
        return {
            key: translate_volume(dequantize_map(volume).reorient(*permutation), transform.translation)
            for key, volume in self.maps.items()
        }

    def _align_orientation(self, image: sitk.Image) -> ImageOrientation:
        orientation = ImageOrientation.from_image(image)
        return orientation.reorient(*_find_axis_permutation(self.orientation.to_lps.inverse() @ orientation.to_lps))


def _find_axis_permutation(transform: Affine) -> tuple[tuple[int, ...], tuple[int, ...]]:
    order = np.abs(transform.matrix).argmax(axis=1)
    return tuple(order.tolist()), tuple(1 if cosine > 0 else -1 for cosine in transform.matrix[range(3), order])


def translate_volume(volume: Volume, offset: Array) -> Volume:
    """Return `volume` with its grid moved by `offset` mm."""
    return Volume(volume.values, Grid(volume.grid.shape, volume.grid.spacing, volume.grid.origin + offset))


def quantize_map(probability: Volume) -> Volume:
    """Convert probabilities to uint8. Values within 0.01 of 0 or 1 are rounded to them, which compresses well."""
    scaled = np.clip(probability.values, 0, 1) * np.float32(255)
    levels = np.rint(scaled, out=scaled).astype(np.uint8)
    levels *= levels >= 3
    levels |= (levels >= 253) * np.uint8(255)
    return probability.with_values(levels)


def dequantize_map(volume: Volume) -> Volume:
    """Convert a map with values from 0 to 255 to float32 probabilities."""
    return volume.with_values(volume.values / np.float32(255))


def extend_map(volume: Volume, low: Array, high: Array) -> Volume:
    """Return a copy of `volume`, padded with zeros until it has every voxel center between `low` and `high`."""
    grid = volume.grid
    before, after = (
        np.maximum(np.floor(gap / grid.spacing + 0.5), 0).astype(int) for gap in (grid.low - low, high - grid.high)
    )
    values = np.pad(volume.values, list(zip(before, after, strict=True)))
    return Volume(values, Grid(values.shape, grid.spacing, grid.origin - before * grid.spacing))
