"""Fitting a whole knee of either side, to intensities or to bone probabilities."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from KneeSegLib.core.channels import BONE
from KneeSegLib.core.settings import FitSettings
from KneeSegLib.core.structures import AXIS_LEFT, FEMUR, PATELLA, TIBIA
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.deformation.fit import KneeFit, PartFit
from KneeSegLib.deformation.global_fit import GlobalFit, ScoredPose, fit_global_model, fit_pose
from KneeSegLib.deformation.initialization import SEARCH_SIGMA_MM, iterate_initial_poses
from KneeSegLib.deformation.intensities import match_histogram, normalize_local_contrast
from KneeSegLib.deformation.kinematics import compute_patellar_tracking
from KneeSegLib.deformation.local_fit import fit_local_models
from KneeSegLib.deformation.model import DeformationModel
from KneeSegLib.deformation.similarity import GaussianPyramid, KneeInputs, RegistrationInputs, sample_surface_band
from KneeSegLib.geometry.affine import Affine, create_reflection_matrix, create_rotation_matrix
from KneeSegLib.geometry.distance_maps import to_occupancy
from KneeSegLib.geometry.grid import Array, Grid, Volume, create_enclosing_grid
from KneeSegLib.preprocessing.normalization import Scan
from KneeSegLib.registration.bone_distance_map import BoneDistanceMaps

_MEMBERSHIP_SETTINGS = FitSettings(mu=2.0, sigma=24.0)
_MEMBERSHIP_RAMP_MM = 1.5
_INTENSITY_PEAK_COUNT = 6
"""Where marrow is as bright as fat, the knee is not always the highest peak of the cross-correlation."""
_RETRY_FLEXIONS_DEGREES = (0, 18, 36, 52)
_PATELLA_OFFSETS_MM = ((0, 0, 0), (11, 0, 0), (-9, 0, 0), (0, 0, 8), (0, 2, -9), (0, -6, 0), (20, 2, 0))


class _SideHypothesis(NamedTuple):
    long_bone_poses: dict[str, Affine]
    total_correlation: float


def fit_to_memberships(model: DeformationModel, bones: dict[str, Volume], fov_mask: Volume) -> KneeFit:
    """Fit `model` to a network's probabilities or a label map's occupancies.

    Args:
        model: The deformation model.
        bones: By bone key, each voxel's membership from 0 to 1. Bones that `model` lacks are not fitted.
        fov_mask: The acquired voxels, on the grid of `bones`.
    """
    return _fit_knee([build_membership_inputs(model, bones, fov_mask)], model.flexion_center, _MEMBERSHIP_SETTINGS)


def build_membership_inputs(model: DeformationModel, bones: dict[str, Volume], fov_mask: Volume) -> KneeInputs:
    """Build the registration inputs for the arguments of `fit_to_memberships`."""
    inputs = {}
    for key in (key for key in bones if key in model.part_models):
        part_model, membership = model.part_models[key], bones[key]
        distance_maps = part_model.reference.distance_maps
        occupancy = to_occupancy(distance_maps.values[..., BONE], _MEMBERSHIP_RAMP_MM)
        inputs[key] = RegistrationInputs(
            part_model,
            template=GaussianPyramid(distance_maps.with_values(occupancy)),
            target=GaussianPyramid(membership.with_values(membership.values * fov_mask.values), fov_mask.values),
            fov_mask=fov_mask,
            pose_samples=sample_surface_band(part_model, 7, 0.012),
            shape_samples=sample_surface_band(part_model, 2.5, 0.08),
        )
    return inputs


def fit_to_distance_maps(model: DeformationModel, knee: BoneDistanceMaps, bounds: Grid | None = None) -> KneeFit:
    """Fit `model` to the distance maps `knee`, ignoring what lies outside the label map's grid `bounds`."""
    grid = create_enclosing_grid([bone.distance_maps.grid for bone in knee.values()], 1.5)
    grid = grid[grid.get_region(bounds.low, bounds.high)] if bounds else grid
    memberships = {
        key: Volume(to_occupancy(bone.compute_distance_map(grid).values[..., BONE], _MEMBERSHIP_RAMP_MM), grid)
        for key, bone in knee.items()
    }
    return fit_to_memberships(model, memberships, Volume(np.ones(grid.shape, bool), grid))


def fit_to_intensities(model: DeformationModel, scan: Scan, settings: FitSettings) -> KneeFit:
    """Fit `model` to `scan`, using the one of its average images that correlates best."""
    return _fit_knee(build_intensity_inputs(model, scan), model.flexion_center, settings, _INTENSITY_PEAK_COUNT)


def build_intensity_inputs(model: DeformationModel, scan: Scan) -> list[KneeInputs]:
    """Build the registration inputs between `scan` and each average image of `model`."""
    grid = scan.volume.grid.with_spacing(1.1)
    image, fov_mask = scan.resample_to(grid), Volume(scan.get_acquired_mask(grid), grid)
    samples = {
        key: (sample_surface_band(part_model, 9, 0.012), sample_surface_band(part_model, 5, 0.06))
        for key, part_model in model.part_models.items()
    }
    candidates = []
    for index, quantiles in enumerate(model.quantiles):
        normalized_image = normalize_local_contrast(match_histogram(image, quantiles), fov_mask.values)
        target, inputs = GaussianPyramid(normalized_image, fov_mask.values), {}
        for key, part_model in model.part_models.items():
            assert part_model.average_images
            average_image = part_model.average_images.get_channel(index)
            valid_mask = average_image.values > 0
            template = GaussianPyramid(normalize_local_contrast(average_image, valid_mask), valid_mask)
            inputs[key] = RegistrationInputs(part_model, template, target, fov_mask, *samples[key])
        candidates.append(inputs)
    return candidates


def score_initial_alignment(inputs: KneeInputs, flexion_center: Array) -> float:
    """Return the long bones' mean correlation after a fast search for their poses, without fitting their shapes."""
    return _score_poses(inputs, next(iterate_initial_poses(inputs, flexion_center, fast=True)))


def _score_poses(inputs: KneeInputs, poses: dict[str, Affine]) -> float:
    return float(np.mean([fit_pose(inputs[key], pose, SEARCH_SIGMA_MM).correlation for key, pose in poses.items()]))


def _fit_knee(
    candidates: Sequence[KneeInputs], flexion_center: Array, settings: FitSettings, peak_count: int = 1
) -> KneeFit:
    hypotheses = [
        (index, _fit_both_sides(inputs, flexion_center, poses))
        for index, inputs in enumerate(candidates)
        for poses in _select_initial_poses(inputs, flexion_center, peak_count)
    ]
    template_index, sides = max(hypotheses, key=lambda item: max(side.total_correlation for side in item[1]))
    inputs = candidates[template_index]
    long_bone_keys = list(sides[0].long_bone_poses)
    fits_by_bone = map_in_threads(
        lambda key: [fit_global_model(inputs[key], side.long_bone_poses[key], settings) for side in sides],
        long_bone_keys,
    )
    fits_by_side = [dict(zip(long_bone_keys, fits, strict=True)) for fits in zip(*fits_by_bone, strict=True)]
    errors = [float(np.mean([1 - fit.correlation for fit in fits.values()])) + 1e-4 for fits in fits_by_side]
    is_left = errors[1] < errors[0]
    long_bones = fits_by_side[is_left]
    keys = long_bone_keys + [PATELLA.key] * (PATELLA.key in inputs and FEMUR.key in long_bones)
    total_band_volume = sum(inputs[key].shape_samples.band_volume for key in keys)

    def finish_fit(key: str) -> PartFit:
        fit = long_bones.get(key) or _fit_patella(inputs[key], long_bones, flexion_center, settings)
        point_count = max(round(settings.fitting_points * fit.inputs.shape_samples.band_volume / total_band_volume), 1)
        return fit_local_models(fit, point_count, settings) if settings.local else fit.to_part_fit()

    part_fits = dict(zip(keys, map_in_threads(finish_fit, keys), strict=True))
    return KneeFit(part_fits, "left" if is_left else "right", max(errors) / min(errors) - 1, template_index)


def _select_initial_poses(inputs: KneeInputs, flexion_center: Array, peak_count: int) -> list[dict[str, Affine]]:
    """Return the poses at the highest of `peak_count` peaks, and at the one of the others that fits best."""
    highest, *others = islice(iterate_initial_poses(inputs, flexion_center), peak_count)
    return [highest, max(others, key=lambda poses: _score_poses(inputs, poses))] if others else [highest]


def _fit_both_sides(
    inputs: KneeInputs, flexion_center: Array, initial_poses: dict[str, Affine]
) -> list[_SideHypothesis]:
    """Fit the long bones' poses as a right knee, and then as a left knee."""
    hypotheses = []
    for is_left in (False, True):
        reflection = Affine.from_point_pair(flexion_center, flexion_center, create_reflection_matrix(is_left))
        fits = {key: _fit_best_pose(inputs[key], [pose @ reflection]) for key, pose in initial_poses.items()}
        worse_key, better_key = (select(fits, key=lambda key: fits[key].correlation) for select in (min, max))
        if fits[better_key].correlation > max(fits[worse_key].correlation + 0.08, 0.5):
            # Retry the worse bone from the better bone's pose, at several flexion angles.
            rotations = (
                create_rotation_matrix(AXIS_LEFT, a if worse_key == FEMUR.key else -a) for a in _RETRY_FLEXIONS_DEGREES
            )
            poses = [
                fits[better_key].pose @ Affine.from_point_pair(flexion_center, flexion_center, r) for r in rotations
            ]
            retried = _fit_best_pose(inputs[worse_key], poses)
            fits[worse_key] = max(fits[worse_key], retried, key=lambda fit: fit.correlation)
        total_correlation = sum(fit.correlation for fit in fits.values())
        hypotheses.append(_SideHypothesis({key: fit.pose for key, fit in fits.items()}, total_correlation))
    return hypotheses


def _fit_best_pose(inputs: RegistrationInputs, initial_poses: list[Affine], rotation_sd: float = 0.2) -> ScoredPose:
    coarse_fits = (fit_pose(inputs, pose, SEARCH_SIGMA_MM, rotation_sd) for pose in initial_poses)
    return max((fit_pose(inputs, fit.pose, 2.0, rotation_sd) for fit in coarse_fits), key=lambda fit: fit.correlation)


def _fit_patella(
    inputs: RegistrationInputs, long_bones: dict[str, GlobalFit], flexion_center: Array, settings: FitSettings
) -> GlobalFit:
    """Fit the patella from the position that the flexion angle predicts, and from offsets around it."""
    femur_pose, flexion_degrees = long_bones[FEMUR.key].pose, 0.0
    if TIBIA.key in long_bones:
        relative_rotation = femur_pose.rotation.T @ long_bones[TIBIA.key].pose.rotation
        flexion_degrees = float(np.degrees(np.arctan2(-relative_rotation[1, 0], relative_rotation[0, 0])))
    predicted_pose = femur_pose @ compute_patellar_tracking(flexion_center, flexion_degrees)
    initial_poses = [predicted_pose @ Affine(translation=np.array(offset)) for offset in _PATELLA_OFFSETS_MM]
    return fit_global_model(inputs, _fit_best_pose(inputs, initial_poses, rotation_sd=0.12).pose, settings)
