"""Rigid registration of one predicted bone to another. Predicted surfaces do not depend on the contrast."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from KneeSegLib.core.structures import FEMUR, PATELLA, TIBIA
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.distance_maps import compute_signed_distance
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values, interpolate_with_gradient
from KneeSegLib.geometry.resampling import smooth_volume
from KneeSegLib.preprocessing.normalization import Scan
from KneeSegLib.registration.optimizer import build_pose_precision, optimize_pose

MAX_ALIGNMENT_ERROR_MM = 1.2
"""The largest `BoneAlignment.error_mm` between two predictions of one bone."""
_SPACING_MM = 1.2
_MAX_POINT_COUNT, _MIN_POINT_COUNT = 4000, 100
_MIN_COVERED_FRACTION, _COVERED_DENSITY_RATIO = 0.95, 6
_EDGE_MARGIN_MM = 4.0
"""A bone's outline is unreliable this close to the edge of the field of view."""
_PROBE_OFFSETS_MM = _EDGE_MARGIN_MM * np.vstack([np.eye(3), -np.eye(3)])
_RIGID_PRECISION = build_pose_precision(20, 0.2, 1e-4, 1e-4)
_OUTLIER_DISTANCES_MM = (4.0, 1.5, 0.7)


@dataclass(frozen=True, eq=False)
class BoneAlignment:
    """The rigid motion of one bone between two scans."""

    transform: Affine
    """From the anatomical frame of the fixed scan to that of the moving one."""
    error_mm: float
    """The 75th percentile of the remaining surface distances."""


@dataclass(frozen=True, eq=False)
class FixedBone:
    """A predicted bone, prepared for the registration of other scans to it."""

    distances: Volume
    scan: Scan

    @classmethod
    def from_fraction(cls, bone: Volume, scan: Scan) -> "FixedBone":
        """Compute the signed distances of `bone`, a map that is above 0.5 inside, in the anatomical frame of `scan`."""
        return cls(compute_signed_distance(_downsample_fraction(bone)), scan)

    def register_points(self, points: Array, initial_transform: Affine) -> BoneAlignment | None:
        """Register the result of `sample_surface_points`. Return None if the scans share too little of the bone.

        Args:
            points: The bone's surface in the moving scan, shaped (n, 3).
            initial_transform: The first estimate of `BoneAlignment.transform`.
        """
        pose = initial_transform.inverse()
        for outlier_distance_mm in _OUTLIER_DISTANCES_MM:
            shared_points = points[_is_interior(self.scan, pose(points))]
            if len(shared_points) < _MIN_POINT_COUNT:
                return None
            pose = optimize_pose(
                shared_points, self._create_residual_function(outlier_distance_mm), pose, _RIGID_PRECISION, 2
            )
            center = shared_points.mean(axis=0)
            pose = Affine.from_point_pair(center, pose(center), pose.rotation)
        distances = np.abs(interpolate_values(self.distances, pose(shared_points)))
        return BoneAlignment(pose.inverse(), float(np.quantile(distances, 0.75)))

    def _create_residual_function(self, outlier_distance_mm: float) -> Callable[[Array], tuple[Array, Array]]:
        def compute_residuals(points: Array) -> tuple[Array, Array]:
            distances, normals = interpolate_with_gradient(self.distances, points)
            # The squared residual is the Geman-McClure loss.
            weights = 1 / np.sqrt(1 + np.square(distances / outlier_distance_mm))
            return distances * weights, normals * weights[:, None] ** 3

        return compute_residuals


def sample_surface_points(bone: Volume, scan: Scan, bone_and_cartilage: Volume | None = None) -> Array:
    """Return points (n, 3) where the map `bone` crosses 0.5, away from the edges of the field of view of `scan`.

    With `bone_and_cartilage`, they are denser under cartilage. That surface is the sharpest one, and an error in its
    registration would change the cartilage's thickness.
    """
    bone, crossings = _downsample_fraction(bone), []
    for axis in range(3):
        before, after = (np.delete(bone.values, end, axis) - 0.5 for end in (-1, 0))
        is_crossing = (before > 0) != (after > 0)
        points = replace(bone.grid, shape=is_crossing.shape).get_mask_points(is_crossing)
        points[:, axis] += _SPACING_MM * before[is_crossing] / (before[is_crossing] - after[is_crossing])
        crossings.append(points)
    points = np.concatenate(crossings)
    if bone_and_cartilage:
        is_covered = interpolate_values(bone_and_cartilage, points) > _MIN_COVERED_FRACTION
        points = np.concatenate([points[is_covered], points[~is_covered][::_COVERED_DENSITY_RATIO]])
    points = points[:: len(points) // _MAX_POINT_COUNT + 1]
    return np.asarray(points[_is_interior(scan, points)])


def select_transforms(alignments: Mapping[str, BoneAlignment], max_error_mm: float) -> dict[str, Affine]:
    """Return the transforms of the bones that match. Any two patellae are alike, so the long bones must match too."""
    errors = [alignment.error_mm for key, alignment in alignments.items() if key != PATELLA.key]
    if not errors or np.mean(errors) > max_error_mm:
        return {}
    return {key: alignment.transform for key, alignment in alignments.items() if alignment.error_mm <= max_error_mm}


def compute_joint_center(bones: Mapping[str, Volume]) -> Array:
    """Return where the femur meets the tibia, given their maps on one grid. It does not depend on the field of view."""
    grid = bones[FEMUR.key].grid.with_spacing(4.0)
    weights = np.prod([smooth_volume(bones[pair.key], 5.0, grid).values for pair in (FEMUR, TIBIA)], axis=0)
    return np.asarray(np.tensordot(weights, grid.get_points(), 3) / max(weights.sum(), 1e-6))


def _downsample_fraction(bone: Volume) -> Volume:
    return smooth_volume(bone, 0.6 * _SPACING_MM, bone.grid.with_spacing(_SPACING_MM))


def _is_interior(scan: Scan, points: Array) -> Array:
    return np.asarray(scan.contains_points(points[:, None] + _PROBE_OFFSETS_MM).all(axis=1))
