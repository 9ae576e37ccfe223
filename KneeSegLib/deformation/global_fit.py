"""Fitting one bone's pose (Eq. 1) and its global deformation model (Eq. 3)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from KneeSegLib.core.settings import FitSettings
from KneeSegLib.deformation.fit import PartFit
from KneeSegLib.deformation.similarity import RegistrationInputs
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.registration.optimizer import (
    POSE_PARAMETER_COUNT,
    build_pose_basis,
    build_pose_precision,
    optimize_pose,
    solve_gauss_newton,
)

GLOBAL_SIGMAS_MM = (2.0, 1.2)
GLOBAL_SAMPLE_COUNT = 3500
_POSE_SAMPLE_COUNT = 2000


class ScoredPose(NamedTuple):
    pose: Affine
    correlation: float


def fit_pose(inputs: RegistrationInputs, pose: Affine, sigma: float, rotation_sd: float = 0.2) -> ScoredPose:
    """Refine `pose` on images smoothed by `sigma` mm. `rotation_sd` is its expected rotation error in radians."""
    samples = inputs.pose_samples.take_first(_POSE_SAMPLE_COUNT)
    points = samples.points[inputs.is_in_fov(pose(samples.points))]
    if len(points) > 30:
        weight = samples.band_volume / len(samples.points)
        residual_function = inputs.create_residual_function(inputs.sample_template(points, sigma), weight, sigma)
        precision = 100 * build_pose_precision(10, rotation_sd, 0.05, 0.01)
        pose = optimize_pose(points, residual_function, pose, precision, round_count=2)
    return ScoredPose(pose, inputs.compute_correlation(samples.points, pose(samples.points), sigma))


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Reference points that map to base_points + basis @ parameters: the pose's 12, then the shape coefficients."""

    reference_points: Array
    base_points: Array
    basis: Array
    volume_per_point: float

    @classmethod
    def from_samples(
        cls, inputs: RegistrationInputs, pose: Affine, component_count: int, sample_count: int | None = None
    ) -> "LinearModel":
        """Linearize the first `component_count` modes around `pose`, at the first `sample_count` shape samples."""
        samples, modes = inputs.shape_samples, inputs.model.modes
        points, point_modes = samples.points[:sample_count], inputs.sample_modes[:sample_count]
        pose_basis = build_pose_basis(points - modes.grid.center)
        basis = np.concatenate([pose_basis, point_modes[..., 1 : component_count + 1]], axis=-1)
        posed_basis = pose.matrix.astype(np.float32) @ basis
        return cls(points, pose(points + point_modes[..., 0]), posed_basis, samples.band_volume / len(points))

    def transform_points(self, parameters: Array) -> Array:
        """Return the points' positions in the scan (N, 3) for `parameters`."""
        flat_basis = self.basis.reshape(-1, self.basis.shape[-1])
        return np.asarray(self.base_points + (flat_basis @ parameters.astype(np.float32)).reshape(-1, 3))


@dataclass(frozen=True, eq=False)
class GlobalFit:
    """One set of pose and shape parameters for a whole bone."""

    inputs: RegistrationInputs
    pose: Affine
    parameters: Array
    correlation: float

    def compute_field(self, parameters: Array) -> Volume:
        """Return the displacement field in mm (Eq. 2) on the model's grid, for `parameters` (P) or (nodes, P)."""
        modes = self.inputs.model.modes
        node_modes = modes.values.reshape(-1, *modes.values.shape[3:])
        pose_parameters, coefficients = np.split(parameters.astype(np.float32)[..., None], [POSE_PARAMETER_COUNT], -2)
        pose_basis = build_pose_basis(modes.grid.get_points().reshape(-1, 3) - modes.grid.center)
        deviations = node_modes[..., 1 : coefficients.shape[-2] + 1] @ coefficients + pose_basis @ pose_parameters
        return modes.with_values((node_modes[..., 0] + deviations[..., 0]).reshape(*modes.grid.shape, 3))

    @property
    def shape_distance(self) -> float:
        """The root mean square of the shape coefficients, in standard deviations."""
        coefficients = self.parameters[POSE_PARAMETER_COUNT:]
        return float(np.linalg.norm(coefficients) / np.sqrt(max(len(coefficients), 1)))

    def to_part_fit(self) -> PartFit:
        """Return this fit as the final result, without local refinement."""
        field = self.compute_field(self.parameters)
        return PartFit(self.inputs.model, self.pose, field, self.correlation, self.shape_distance)


def fit_global_model(inputs: RegistrationInputs, pose: Affine, settings: FitSettings) -> GlobalFit:
    """Fit the shape coefficients and a correction to `pose`, from coarse to fine."""
    component_count = min(settings.components, inputs.model.component_count)
    samples = inputs.shape_samples.take_first(GLOBAL_SAMPLE_COUNT)
    linear = LinearModel.from_samples(inputs, pose, component_count, GLOBAL_SAMPLE_COUNT)
    precision = settings.mu * np.concatenate([build_pose_precision(5, 0.08, 0.04, 0.015), np.ones(component_count)])
    parameters = np.zeros(len(precision))
    for sigma in GLOBAL_SIGMAS_MM:
        weights = inputs.is_in_fov(linear.transform_points(parameters)) * linear.volume_per_point
        template_values = inputs.sample_template(samples.points, sigma)
        residual_function = inputs.create_residual_function(template_values, weights, sigma)
        parameters = solve_gauss_newton(
            linear.base_points, linear.basis, residual_function, precision, parameters, max_iterations=6
        )
    correlation = inputs.compute_correlation(samples.points, linear.transform_points(parameters), GLOBAL_SIGMAS_MM[-1])
    return GlobalFit(inputs, pose, parameters, correlation)
