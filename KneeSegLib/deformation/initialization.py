"""Initial poses for a fit: FFT cross-correlation over all translations, for several rotations and scales."""

import math
from collections.abc import Iterator
from itertools import count, product

import numpy as np

from KneeSegLib.core.structures import AXIS_LEFT, AXIS_SUPERIOR, FEMUR, TIBIA
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.deformation.similarity import KneeInputs, RegistrationInputs
from KneeSegLib.geometry.affine import Affine, create_rotation_matrix
from KneeSegLib.geometry.grid import Array, Grid
from KneeSegLib.geometry.resampling import resample_linear

SEARCH_SIGMA_MM = 3.0
_SPACING_MM = 4.5
_PEAK_SEPARATION_MM = 10.0
_TEMPLATE_RADIUS_MM = 65.0
_SAGITTAL_ANGLES = {FEMUR.key: (-14, 0, 14, 28, 42), TIBIA.key: (14, 0, -14, -28, -42)}
_AXIAL_ANGLES = (-15, 0, 15)
_SCALES = (0.92, 1.08)


def iterate_initial_poses(inputs: KneeInputs, flexion_center: Array, fast: bool = False) -> Iterator[dict[str, Affine]]:
    """Yield the long bones' poses at each peak of the cross-correlation, from the highest, without end.

    The poses share a flexion center, so that they form a joint at any flexion.

    Args:
        inputs: By bone key.
        flexion_center: A point on the reference's flexion axis, in mm.
        fast: Try 3 rotations per bone instead of 30 combinations of rotation and scale.
    """
    bounds = next(iter(inputs.values())).fov_mask.grid
    min_shape = (bounds.high - bounds.low + _TEMPLATE_RADIUS_MM + 10) / _SPACING_MM
    grid = Grid.from_center([_get_fft_length(int(n)) for n in min_shape], _SPACING_MM, bounds.center)
    matrices, scores = {}, {}
    for key, angles in _SAGITTAL_ANGLES.items():
        if key in inputs:
            combinations = product(angles[1:4], [0], [1]) if fast else product(angles, _AXIAL_ANGLES, _SCALES)
            matrices[key] = [
                scale * create_rotation_matrix(AXIS_LEFT, sagittal) @ create_rotation_matrix(AXIS_SUPERIOR, axial)
                for sagittal, axial, scale in combinations
            ]
            scores[key] = _cross_correlate(inputs[key], flexion_center, matrices[key], grid)
    best_scores = [score.max(axis=0) for score in scores.values()]
    joint_score = np.sum([_compute_local_maximum(score) + 0.5 * score for score in best_scores], axis=0)
    while True:
        peak = grid.origin + _SPACING_MM * np.array(np.unravel_index(np.argmax(joint_score), grid.shape))
        region, poses = grid.get_region(peak - _SPACING_MM, peak + _SPACING_MM), {}
        for key, score in scores.items():
            peak_scores = score[(slice(None), *region)]
            matrix_index, *voxel_index = np.unravel_index(peak_scores.argmax(), peak_scores.shape)
            position = grid[region].origin + _SPACING_MM * np.array(voxel_index)
            poses[key] = Affine.from_point_pair(flexion_center, position, matrices[key][matrix_index])
        yield poses
        joint_score[grid.get_region(peak - _PEAK_SEPARATION_MM, peak + _PEAK_SEPARATION_MM)] = -np.inf


def _get_fft_length(min_length: int) -> int:
    """Return the first length from `min_length` whose prime factors are 2, 3 and 5.

    This module avoids SciPy, whose import would add 0.3 s to every `segment` command.
    """
    return next(length for length in count(max(min_length, 1)) if 30**20 % length == 0)


def _compute_local_maximum(values: Array) -> Array:
    """Return the maximum of each voxel's 3 x 3 x 3 neighborhood."""
    values = np.pad(values, 1, "edge")
    for _ in range(3):
        values = np.moveaxis(np.maximum(np.maximum(values[:-2], values[1:-1]), values[2:]), 0, -1)
    return values


def _cross_correlate(inputs: RegistrationInputs, flexion_center: Array, matrices: list[Array], grid: Grid) -> Array:
    """Score each matrix with the flexion center at each voxel. The result is shaped (matrices, *grid.shape)."""
    points = inputs.pose_samples.points
    points = points[np.linalg.norm(points - flexion_center, axis=1) < _TEMPLATE_RADIUS_MM]
    template_values = inputs.sample_template(points, SEARCH_SIGMA_MM)
    template_values = (template_values - template_values.mean()) / len(points)
    spectrum = np.fft.rfftn(resample_linear(inputs.target.get_level(SEARCH_SIGMA_MM), grid, zero_outside=True).values)

    def score_matrix(matrix: Array) -> Array:
        offsets = np.rint(matrix @ (flexion_center - points).T / _SPACING_MM).astype(int)
        indices = np.ravel_multi_index(tuple(offsets), grid.shape, mode="wrap")
        kernel = np.bincount(indices, template_values, math.prod(grid.shape)).reshape(grid.shape).astype(np.float32)
        # With the default `norm`, NumPy takes 3 times as long on float32.
        return np.fft.irfftn(spectrum * np.fft.rfftn(kernel, norm="ortho"), grid.shape, axes=(0, 1, 2), norm="ortho")

    return np.array(map_in_threads(score_matrix, matrices))
