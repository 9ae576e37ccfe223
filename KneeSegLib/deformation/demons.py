"""Demons registration on label, signed-distance and curvature images together (section 2.2)."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from KneeSegLib.core.channels import BONE, BONE_AND_CARTILAGE
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.distance_maps import to_occupancy
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.interpolation import (
    compute_corner_weights,
    interpolate_values,
    interpolate_with_gradient,
    locate_cells,
)
from KneeSegLib.geometry.resampling import smooth_volume
from KneeSegLib.registration.bone_distance_map import BoneDistanceMap


class _Level(NamedTuple):
    spacing_mm: float
    update_sigma_mm: float
    iteration_count: int


_LEVELS = (_Level(4.0, 12.0, 12), _Level(2.4, 6.0, 14), _Level(1.2, 3.0, 22))
_FEATURE_WEIGHTS = np.array([5.0, 0.8, 0.8], np.float32)
_DISTANCE_FEATURE = 1
_FIELD_SPACING_MM = 4.0


def _compute_feature_images(distances: Volume, spacing: float) -> Volume:
    """Return the label, distance and curvature images at `spacing` mm, as three channels."""
    label = to_occupancy(distances.values, 1.5).sum(axis=-1)
    grid = distances.grid.with_spacing(spacing)
    distance = smooth_volume(distances.get_channel(BONE), 0.5 * spacing, grid)
    curvature = ndimage.laplace(smooth_volume(distance, max(spacing, 2.0)).values, mode="nearest") / spacing**2
    images = smooth_volume(distances.with_values(label), 0.6 * spacing, grid).values, distance.values, curvature
    return Volume(np.stack(images, axis=-1), grid)


def _build_interpolation_matrix(grid: Grid, points: Array) -> sparse.csr_array:
    indices = ((points - grid.origin) / grid.spacing).T.astype(np.float32)
    first_corners, offsets, fractions = locate_cells(grid.shape, indices)
    weights = compute_corner_weights(fractions)
    columns = first_corners[:, None] + offsets
    shape = (len(points), int(np.prod(grid.shape)))
    return sparse.csr_array((weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, 8)), shape)


class DemonsRegistration:
    """Registers bones to one reference. Forces are computed near its surface and smoothed over a coarse field."""

    def __init__(self, reference: BoneDistanceMap) -> None:
        self.field_grid = reference.distance_maps.grid.with_spacing(_FIELD_SPACING_MM)
        self._image_grid = reference.distance_maps.grid.with_spacing(_LEVELS[-1].spacing_mm)
        distances = reference.compute_distance_map(self._image_grid)
        self._cartilage_thickness = distances.values[..., BONE] - distances.values[..., BONE_AND_CARTILAGE]
        self._level_samples = []
        for level in _LEVELS:
            features = _compute_feature_images(distances, level.spacing_mm)
            band_mask = np.abs(features.values[..., _DISTANCE_FEATURE]) < max(1.1 * level.spacing_mm, 1.0)
            points = features.grid.get_mask_points(band_mask)
            points = points[:: 1 + len(points) // 25000]
            interpolation = _build_interpolation_matrix(self.field_grid, points)
            self._level_samples.append((points, *interpolate_with_gradient(features, points), interpolation))

    def compute_displacement_field(self, target: BoneDistanceMap, pose: Affine) -> Volume:
        """Return the displacement u in mm such that pose(x + u(x)) in `target` corresponds to x in the reference."""
        distances = target.resample_through(pose, self._image_grid, band_width_mm=3)
        if not target.has_cartilage:  # Otherwise the reference's cartilage would be matched to the target's bone.
            distances.values[..., BONE_AND_CARTILAGE] -= self._cartilage_thickness
        field = np.zeros((*self.field_grid.shape, 3), np.float32)
        for (spacing, sigma, iteration_count), samples in zip(_LEVELS, self._level_samples, strict=True):
            points, reference_values, gradients, interpolation = samples
            features = _compute_feature_images(distances, spacing)
            density = self._smooth_field(interpolation.T @ np.ones((len(points), 1), np.float32), sigma)
            density += 0.03 * density.max()
            squared_gradients = np.square(gradients).sum(axis=-1) + np.array([1e-2, 1e-2, 1e-3], np.float32)
            for _ in range(iteration_count):
                residuals = reference_values - interpolate_values(
                    features, points + interpolation @ field.reshape(-1, 3)
                )
                magnitudes = _FEATURE_WEIGHTS * residuals / (squared_gradients + np.square(residuals / spacing))
                forces = np.einsum("nf,nfd->nd", magnitudes, gradients) * (1.5 / _FEATURE_WEIGHTS.sum())
                field += self._smooth_field(interpolation.T @ forces, sigma) / density
                field += 0.1 * (self._smooth_field(field, _FIELD_SPACING_MM) - field)
        return Volume(field, self.field_grid)

    def _smooth_field(self, values: Array, sigma: float) -> Array:
        return smooth_volume(Volume(values.reshape(*self.field_grid.shape, -1), self.field_grid), sigma).values


def compute_jacobian_determinants(field: Volume) -> Array:
    """Return the Jacobian determinant of x + field(x) at each voxel. It is negative where the deformation folds."""
    derivatives = np.stack(list(np.gradient(field.values, *field.grid.spacing, axis=(0, 1, 2))), axis=-1)
    return np.asarray(np.linalg.det(np.eye(3) + derivatives))
