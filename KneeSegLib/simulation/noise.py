"""Smooth random fields."""

import numpy as np
from numpy.typing import ArrayLike

from KneeSegLib.geometry.grid import Array, Grid
from KneeSegLib.geometry.resampling import build_gaussian_matrix
from KneeSegLib.geometry.separable import apply_matrices


def draw_smooth_noise(rng: np.random.Generator, grid: Grid, size_mm: ArrayLike) -> Array:
    """Draw a Gaussian field of unit variance on `grid`, whose features are about `size_mm` across."""
    matrices = []
    for axis, step in enumerate(np.maximum(np.broadcast_to(size_mm, 3), grid.spacing)):
        knots = np.arange(grid.low[axis] - step * (1 + rng.random()), grid.high[axis] + 2 * step, step)
        matrix = build_gaussian_matrix(knots, grid.get_axis_coordinates(axis), 0.7 * step)
        matrices.append(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
    return apply_matrices(rng.standard_normal([matrix.shape[1] for matrix in matrices], np.float32), matrices)


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a value from `low` to `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
