"""Cartilage thickness along the normals of the bone's surface."""

import numpy as np

from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values, interpolate_with_gradient
from KneeSegLib.geometry.resampling import smooth_volume

_RAY_STEP_MM = 0.15
_RAY_DEPTHS_MM = np.arange(-1.5, 9, _RAY_STEP_MM, dtype=np.float32)
_FIRST_PASS_DEPTH_MM = 4.0
_MAX_BONE_DISTANCE_MM = 2.0
_NORMAL_SIGMA_MM = 1.5


def compute_outward_normals(bone_fraction: Volume, points: Array) -> Array:
    """Return unit normals (n, 3) at `points`, from the bone fraction smoothed until voxel steps no longer tilt them."""
    _, gradients = interpolate_with_gradient(smooth_volume(bone_fraction, _NORMAL_SIGMA_MM), points)
    return np.asarray(-gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-9))


def compute_thickness(points: Array, normals: Array, cartilage: Volume) -> Array:
    """Return the length in mm of each ray within the cartilage mask, which is 0 on denuded bone.

    Integrating the interpolated mask, instead of locating its two edges, leaves no bias from the voxel size.

    Args:
        points: The rays' origins on the bone surface, (n, 3) in mm of the anatomical frame.
        normals: The rays' unit directions, (n, 3).
        cartilage: A boolean mask.
    """
    thickness = np.zeros(len(points), np.float32)
    if not cartilage.values.any():
        return thickness
    cartilage = cartilage[cartilage.grid.get_bounding_box(cartilage.values, 2 * cartilage.grid.spacing.max())]
    is_candidate = cartilage.grid.contains_points(points) | cartilage.grid.contains_points(points + normals)
    smoothed_mask = smooth_volume(cartilage, 1.0, cartilage.grid.with_spacing(1.0))
    is_candidate[is_candidate] = interpolate_values(smoothed_mask, points[is_candidate] + normals[is_candidate]) > 0.02
    # Most rays leave the cartilage within the first pass, so only the others are sampled to the full depth.
    indices = np.flatnonzero(is_candidate)
    for depths in (_RAY_DEPTHS_MM[_RAY_DEPTHS_MM < _FIRST_PASS_DEPTH_MM], _RAY_DEPTHS_MM):
        profiles = interpolate_values(cartilage, points[indices, None] + normals[indices, None] * depths[:, None])
        has_entered = np.logical_or.accumulate(profiles >= 0.5, axis=1)
        has_exited = np.logical_or.accumulate(has_entered & (profiles < 0.02), axis=1)
        is_attached = has_entered[:, np.searchsorted(depths, _MAX_BONE_DISTANCE_MM)]
        thickness[indices] = _RAY_STEP_MM * (profiles * ~has_exited).sum(axis=1) * is_attached
        indices = indices[is_attached & ~has_exited[:, -1]]
    return thickness
