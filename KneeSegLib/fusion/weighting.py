"""The inverse-variance weighted mean of registered probability maps.

A scan locates a surface with a variance that grows with the extent of its voxels along the surface's normal, so each
scan counts most where its slices are perpendicular to the surface.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from KneeSegLib.core.acquisition import Acquisition
from KneeSegLib.core.structures import BONE_PAIR_BY_KEY
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.geometry.resampling import resample_nearest, smooth_volume
from KneeSegLib.prediction.prediction import Prediction
from KneeSegLib.preprocessing.normalization import Scan

_WEIGHT_SPACING_MM = 2.0
_MAP_SIGMA_MM, _TENSOR_SIGMA_MM = 1.1, 1.5
_EDGE_RAMP_MM = 5.0
_MIN_EXTENT_MM = 0.3
_SLICE_LEAKAGE = 0.2
"""The fraction of the slice spacing that blurs even a perpendicular surface, because surfaces are curved."""


@dataclass(frozen=True, eq=False)
class AlignedSeries:
    """One series' prediction, in its own anatomical frame.

    Attributes:
        scan: The part of the series that was segmented.
        prediction: Its structures.
        acquisition: The acquired region and spacing of the whole series.
        transforms: By the key of each registered bone, from the anatomical frame of the best series to this one's.
    """

    scan: Scan
    prediction: Prediction
    acquisition: Acquisition
    transforms: Mapping[str, Affine]

    @property
    def spacings(self) -> Array:
        """The acquired spacing along each anatomical axis, in mm."""
        return np.array([self.acquisition.get_spacing_along(axis) for axis in self.scan.orientation.to_lps.matrix.T])

    def get_registered_acquisition(self, best_to_lps: Affine) -> Acquisition:
        """Return `acquisition` in the LPS of the best series, by the motion of the first registered bone."""
        to_best = best_to_lps @ (self.scan.orientation.to_lps @ next(iter(self.transforms.values()))).inverse()
        origin, axes = to_best.matrix @ self.acquisition.origin + to_best.translation, self.acquisition.axes
        return replace(self.acquisition, origin=origin, axes=axes @ to_best.matrix.T)


@dataclass(frozen=True, eq=False)
class Observation:
    """One series' maps of a structure or a pair. Points and directions are in the frame of the best series."""

    series: AlignedSeries
    maps: Sequence[Volume]
    transform: Affine
    structure_key: str

    def sample_map(self, volume: Volume, points: Array) -> Array:
        """Interpolate `volume`, which is in this series' frame, with 0 outside its grid."""
        points = self.transform(points)
        return np.asarray(interpolate_values(volume, points) * volume.grid.contains_points(points))

    def sample_smoothed_map(self, points: Array) -> Array:
        """Interpolate the smoothed mean of the maps."""
        grid = self.maps[0].grid.with_spacing(_WEIGHT_SPACING_MM)
        smoothed = [smooth_volume(volume, _MAP_SIGMA_MM, grid).values for volume in self.maps]
        return self.sample_map(Volume(np.mean(smoothed, axis=0), grid), points)

    def compute_coverage(self, points: Array) -> Array:
        """Return a weight that rises from 0 at the edge of the field of view to 1, so that fusion leaves no step."""
        scan, points = self.series.scan, self.transform(points)
        depth = np.minimum(points - scan.volume.grid.low, scan.volume.grid.high - points).min(axis=-1)
        return np.asarray(np.clip(depth / _EDGE_RAMP_MM, 0, 1) ** 2 * interpolate_values(scan.acquired, points))

    def compute_variance(self, normal_moments: Array) -> Array:
        """Return the relative variance of the surface's position, given the mean n nT (..., 3, 3) of its normals n."""
        acquisition = self.series.acquisition
        axes = acquisition.axes @ self.series.scan.orientation.to_lps.matrix @ self.transform.matrix
        voxel_moments = axes.T @ np.diag(acquisition.spacing**2) @ axes
        floor = _MIN_EXTENT_MM**2 + (_SLICE_LEAKAGE * acquisition.slice_spacing) ** 2
        # The network is less certain where the contrast hides a structure, or artifacts do.
        uncertainty = 1.05 - self.series.prediction.expected_dice.get(self.structure_key, 0.8)
        return np.asarray(uncertainty * (floor + np.tensordot(normal_moments, voxel_moments, 2)))


def list_pair_observations(all_series: Sequence[AlignedSeries], bone_key: str) -> list[Observation]:
    """Return the maps of a bone and its cartilage in each series in which that bone was registered."""
    cartilage_key = BONE_PAIR_BY_KEY[bone_key].cartilage.key
    return [
        Observation(series, series.prediction.fractions[bone_key], series.transforms[bone_key], cartilage_key)
        for series in all_series
        if bone_key in series.transforms and bone_key in series.prediction.fractions
    ]


def compute_weights(observations: Sequence[Observation]) -> tuple[Volume, Volume]:
    """Compute the weights on a coarse grid around the first observation.

    Returns:
        One channel for each observation, summing to 1; and the mask of the voxels that are near some surface.
    """
    grid = observations[0].maps[0].grid.with_spacing(_WEIGHT_SPACING_MM)
    points = grid.get_points()
    smoothed = np.array([observation.sample_smoothed_map(points) for observation in observations])
    coverage = np.array([observation.compute_coverage(points) for observation in observations], np.float32)
    coverage[0] += 0.01
    smoothed = np.where(coverage > 0.5, smoothed, smoothed[0])
    normal_moments = _compute_normal_moments(Volume(smoothed.mean(axis=0), grid))
    weights = coverage / [observation.compute_variance(normal_moments) for observation in observations]
    weights /= weights.sum(axis=0)
    is_band = (smoothed.max(axis=0) > 0.04) & (smoothed.min(axis=0) < 0.96) & (weights[0] < 0.99)
    return Volume(np.stack(list(weights), axis=-1).astype(np.float32), grid), Volume(is_band, grid)


def fuse_maps(observations: Sequence[Observation]) -> list[Volume]:
    """Fuse maps onto the grid of the first observation. Only the voxels near some series' surface are computed."""
    best, *others = observations
    if not others:
        return list(best.maps)
    grid, (weights, is_band) = best.maps[0].grid, compute_weights(observations)
    band_mask = resample_nearest(is_band, grid).values
    band_points = grid.get_mask_points(band_mask)
    band_weights = interpolate_values(weights, band_points).T[1:]
    fused = []
    for index, volume in enumerate(best.maps):
        values, band_values = volume.values.copy(), volume.values[band_mask]
        values[band_mask] = band_values + sum(
            weight * (other.sample_map(other.maps[index], band_points) - band_values)
            for other, weight in zip(others, band_weights, strict=True)
        )
        fused.append(volume.with_values(values))
    return fused


def _compute_normal_moments(volume: Volume) -> Array:
    """Compute the structure tensor (..., 3, 3) with unit trace. Unlike a gradient, it holds inside thin structures."""
    gradient = np.stack(list(np.gradient(volume.values)), axis=-1)
    products = (gradient[..., :, None] * gradient[..., None, :]).reshape(*volume.grid.shape, 9)
    tensor = smooth_volume(volume.with_values(products), _TENSOR_SIGMA_MM).values.reshape(*volume.grid.shape, 3, 3)
    tensor += 1e-6 * np.eye(3, dtype=np.float32)
    return np.asarray(tensor / np.einsum("...ii", tensor)[..., None, None])
