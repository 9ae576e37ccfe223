"""Refining a global fit with local models, blended by their kernels (Eq. 4 to 6)."""

import numpy as np

from KneeSegLib.core.settings import FitSettings
from KneeSegLib.deformation.fit import PartFit, invert_field
from KneeSegLib.deformation.global_fit import GLOBAL_SAMPLE_COUNT, GLOBAL_SIGMAS_MM, GlobalFit, LinearModel
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.registration.optimizer import POSE_PARAMETER_COUNT, build_pose_precision, solve_gauss_newton

_IMAGE_SIGMA_MM = 0.8
_MAX_SAMPLES_PER_FIT = 1500
_MIN_SAMPLES_IN_FOV = 100
_GLOBAL_FIELD_WEIGHT = 1e-3  # The blend equals the global field outside every kernel.


def evaluate_epanechnikov_kernel(points: Array, center: Array, bandwidth_mm: float) -> Array:
    """Return 0.75 (1 - r² / bandwidth_mm²), clipped at 0, for the distances r of `points` (..., 3) to `center`."""
    offsets = points - center
    return np.asarray(0.75 * np.maximum(1 - np.einsum("...i,...i", offsets, offsets) / bandwidth_mm**2, 0))


def _sample_farthest_points(points: Array, count: int) -> Array:
    indices, squared_distances = [0], np.full(len(points), np.inf)
    while len(indices) < count:
        squared_distances = np.minimum(squared_distances, np.square(points - points[indices[-1]]).sum(axis=1))
        indices.append(int(squared_distances.argmax()))
    return points[indices]


def fit_local_models(fit: GlobalFit, center_count: int, settings: FitSettings) -> PartFit:
    """Refine `fit` around `center_count` points. A bone that is almost outside the scan keeps its global fit."""
    inputs = fit.inputs
    pose_parameters, coefficients = np.split(fit.parameters, [POSE_PARAMETER_COUNT])
    linear = LinearModel.from_samples(inputs, fit.pose, len(coefficients))
    posed_points = linear.transform_points(np.concatenate([pose_parameters, np.zeros(len(coefficients))]))
    fov_mask = inputs.is_in_fov(linear.transform_points(fit.parameters))
    if np.count_nonzero(fov_mask) < _MIN_SAMPLES_IN_FOV:
        return fit.to_part_fit()
    template_values = inputs.sample_template(linear.reference_points, _IMAGE_SIGMA_MM)
    candidates = linear.reference_points[fov_mask]
    centers = (
        candidates[:center_count] if settings.paper_variants else _sample_farthest_points(candidates, center_count)
    )
    # A local pose lets the fit follow a shaft that is thicker or more bowed than any in the training set.
    pose_precision = build_pose_precision(1, 0.015, 0.02, 0.015) * (1e6 if settings.paper_variants else 1)
    precision = settings.mu * np.concatenate([pose_precision, np.ones(len(coefficients))])
    initial_parameters = np.concatenate([np.zeros(POSE_PARAMETER_COUNT), coefficients])
    solutions = []
    for center in centers:
        kernel = evaluate_epanechnikov_kernel(linear.reference_points, center, settings.sigma) * fov_mask
        support = np.flatnonzero(kernel)
        rows = support[:_MAX_SAMPLES_PER_FIT]
        weights = kernel[rows] * linear.volume_per_point * len(support) / len(rows)
        residual_function = inputs.create_residual_function(template_values[rows], weights, _IMAGE_SIGMA_MM)
        solution = solve_gauss_newton(
            posed_points[rows], linear.basis[rows], residual_function, precision, initial_parameters, max_iterations=4
        )
        solution[:POSE_PARAMETER_COUNT] += pose_parameters
        solutions.append(solution)
    field = _blend_fields(fit, centers, solutions, settings.sigma, inverted=False)
    inverse = _blend_fields(fit, centers, solutions, settings.sigma, inverted=True) if settings.paper_variants else None
    points = linear.reference_points[:GLOBAL_SAMPLE_COUNT]
    correlation = inputs.compute_correlation(
        points, fit.pose(points + interpolate_values(field, points)), GLOBAL_SIGMAS_MM[-1]
    )
    return PartFit(inputs.model, fit.pose, field, correlation, fit.shape_distance, inverse)


def _blend_fields(
    fit: GlobalFit, centers: Array, solutions: list[Array], bandwidth_mm: float, inverted: bool
) -> Volume:
    """Return the kernel-weighted mean of the local fields (Eq. 6), or of their inverses."""
    grid, parameter_sets = fit.inputs.model.modes.grid, np.array([fit.parameters, *solutions])
    nodes = grid.get_points().reshape(-1, 3)
    kernels = (evaluate_epanechnikov_kernel(nodes, center, bandwidth_mm) for center in centers)
    weights = np.array([np.full(len(nodes), _GLOBAL_FIELD_WEIGHT), *kernels])
    weights /= weights.sum(axis=0)
    if not inverted:  # A field is linear in its parameters, so these are blended instead.
        return fit.compute_field(weights.T @ parameter_sets)
    inverse = np.zeros((*grid.shape, 3), np.float32)
    for weight, parameters in zip(weights, parameter_sets, strict=True):
        inverse += weight.reshape(*grid.shape, 1) * invert_field(fit.compute_field(parameters), grid).values
    return Volume(inverse, grid)
