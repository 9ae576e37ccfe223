"""The images that a fit compares, and their squared difference (the integrand of Eq. 1, 3 and 5)."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from KneeSegLib.core.channels import BONE
from KneeSegLib.deformation.model import PartModel
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values, interpolate_with_gradient
from KneeSegLib.geometry.resampling import create_normalized_smoother, smooth_volume
from KneeSegLib.registration.optimizer import ResidualFunction


@dataclass(frozen=True, eq=False)
class GaussianPyramid:
    """An image with smoothed versions that are computed on first use."""

    image: Volume
    valid_mask: Array | None = None
    """The voxels with data. The image must be 0 elsewhere."""
    _levels: dict[float, Volume] = field(default_factory=dict)

    def get_level(self, sigma: float) -> Volume:
        """Return the image smoothed by `sigma` mm, on a correspondingly coarse grid."""
        if sigma not in self._levels:
            grid = self.image.grid.with_spacing(np.maximum(self.image.grid.spacing, 0.9 * sigma))
            if self.valid_mask is None:
                self._levels[sigma] = smooth_volume(self.image, sigma, grid)
            else:
                smooth_valid = create_normalized_smoother(self.image.with_values(self.valid_mask), sigma, 0.02, grid)
                self._levels[sigma] = smooth_valid(self.image.values)
        return self._levels[sigma]


@dataclass(frozen=True, eq=False)
class BandSamples:
    """Reference points in a band around a bone's surface, in random order."""

    points: Array
    band_volume: float
    """Of the whole band, in mm³."""

    def take_first(self, count: int) -> "BandSamples":
        """Return at most `count` samples of the same band."""
        return BandSamples(self.points[:count], self.band_volume)


def sample_surface_band(model: PartModel, band_width_mm: float, points_per_mm3: float) -> BandSamples:
    """Draw reproducible samples within `band_width_mm` of the reference bone's surface, 2,500 at least."""
    distance_maps, rng = model.reference.distance_maps, np.random.default_rng(0)
    grid = distance_maps.grid
    band_indices = np.flatnonzero(np.abs(distance_maps.values[..., BONE]) < band_width_mm)
    band_volume = len(band_indices) * grid.voxel_volume
    sample_count = min(max(round(band_volume * points_per_mm3), 2500), len(band_indices))
    selected_indices = rng.choice(band_indices, sample_count, replace=False)
    points = grid.origin + np.column_stack(np.unravel_index(selected_indices, grid.shape)) * grid.spacing
    return BandSamples(points.astype(np.float32), band_volume)


@dataclass(frozen=True, eq=False)
class RegistrationInputs:
    """One bone's template in the reference's space, and the target image in the scan's."""

    model: PartModel
    template: GaussianPyramid
    target: GaussianPyramid
    fov_mask: Volume
    pose_samples: BandSamples
    shape_samples: BandSamples

    @cached_property
    def sample_modes(self) -> Array:
        """The model's modes at `shape_samples`, shaped (N, 3, 1 + components)."""
        modes, points = self.model.modes, self.shape_samples.points
        flat_modes = modes.with_values(modes.values.reshape(*modes.grid.shape, -1))
        return interpolate_values(flat_modes, points).reshape(len(points), 3, -1)

    def is_in_fov(self, scan_points: Array) -> Array:
        """Return which points lie in the acquired data. Others are excluded, so the border does not bias the fit."""
        grid = self.fov_mask.grid
        in_grid = ((scan_points > grid.low + 0.5) & (scan_points < grid.high - 0.5)).all(axis=-1)
        return np.asarray(in_grid & (interpolate_values(self.fov_mask, scan_points) > 0.9))

    def sample_template(self, reference_points: Array, sigma: float) -> Array:
        """Interpolate the template, smoothed by `sigma` mm."""
        return interpolate_values(self.template.get_level(sigma), reference_points)

    def create_residual_function(
        self, template_values: Array, weights: Array | float, sigma: float
    ) -> ResidualFunction:
        """Return the residuals of the target, smoothed by `sigma` mm, whose squares are weighted by `weights`."""
        image = self.target.get_level(sigma)
        root_weights = np.sqrt(np.broadcast_to(weights, len(template_values)), dtype=np.float32)

        def compute_residuals(scan_points: Array) -> tuple[Array, Array]:
            values, gradients = interpolate_with_gradient(image, scan_points)
            return (values - template_values) * root_weights, gradients * root_weights[:, None]

        return compute_residuals

    def compute_correlation(self, reference_points: Array, scan_points: Array, sigma: float) -> float:
        """Return Pearson's correlation within the field of view, scaled down if under 20 % of the points are in it."""
        fov_mask = self.is_in_fov(scan_points)
        if np.count_nonzero(fov_mask) < 30:
            return 0.0
        expected = self.sample_template(reference_points[fov_mask], sigma)
        actual = interpolate_values(self.target.get_level(sigma), scan_points[fov_mask])
        expected, actual = expected - expected.mean(), actual - actual.mean()
        correlation = expected @ actual / (np.linalg.norm(expected) * np.linalg.norm(actual) + 1e-6)
        return float(correlation * min(1, 5 * fov_mask.mean()))


KneeInputs = dict[str, RegistrationInputs]
"""By bone key."""
