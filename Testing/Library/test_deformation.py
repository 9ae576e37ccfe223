import numpy as np
import pytest
from fixtures.image_operations import compute_label_dice, copy_geometry, get_array, mirror_image
from fixtures.phantoms import sample_phantom, simulate_case
from scipy import optimize

import KneeSegLib
from KneeSegLib.core.channels import BONE
from KneeSegLib.core.settings import PAPER_FIT_SETTINGS, FitSettings
from KneeSegLib.core.structures import AXIS_LEFT, FEMUR, PAIRED_STRUCTURES, PATELLA, STRUCTURE_BY_KEY, TIBIA
from KneeSegLib.deformation.demons import DemonsRegistration, compute_jacobian_determinants
from KneeSegLib.deformation.fit import invert_field
from KneeSegLib.deformation.fitting import build_intensity_inputs, fit_to_intensities
from KneeSegLib.deformation.global_fit import LinearModel
from KneeSegLib.deformation.intensities import compute_tissue_quantiles, match_histogram
from KneeSegLib.deformation.label_fitting import fit_labels
from KneeSegLib.deformation.local_fit import evaluate_epanechnikov_kernel
from KneeSegLib.deformation.model import DeformationModel, PartModel
from KneeSegLib.geometry.affine import Affine, create_rotation_matrix
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.io.model_archive import pack_arrays, unpack_arrays
from KneeSegLib.models.model import get_bundled_model
from KneeSegLib.preprocessing.normalization import preprocess_image
from KneeSegLib.registration.bone_distance_map import BoneDistanceMap
from KneeSegLib.registration.optimizer import POSE_PARAMETER_COUNT, solve_gauss_newton
from KneeSegLib.simulation.noise import draw_smooth_noise
from KneeSegLib.simulation.phantom import Posture

FEMUR_LABEL, TIBIA_LABEL = FEMUR.bone.label, TIBIA.bone.label


def segment(image, **options):
    return KneeSegLib.segment(image, method="deformation-model", **options)


def compute_inverse_error(field, inverse, points):
    displaced = points + interpolate_values(field, points)
    return np.linalg.norm(displaced + interpolate_values(inverse, displaced) - points, axis=1).mean()


def test_epanechnikov_kernel_values():
    points = np.array([[0.0, 0, 0], [0, 15, 0], [30, 0, 0], [0, 0, 45]])
    assert evaluate_epanechnikov_kernel(points, np.zeros(3), 30).tolist() == [0.75, 0.5625, 0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_invert_field_reverses_smooth_displacement(seed):
    rng, grid = np.random.default_rng(seed), Grid.from_center(24, 4.0)
    field = Volume(3 * np.stack([draw_smooth_noise(rng, grid, 30) for _ in range(3)], axis=-1), grid)
    assert compute_inverse_error(field, invert_field(field, grid), rng.uniform(-30, 30, (500, 3))) < 0.06


def test_gauss_newton_matches_cost_of_l_bfgs():
    scan, model = preprocess_image(simulate_case(1)[0]), get_bundled_model().deformation_model
    inputs = build_intensity_inputs(model, scan)[0]["femur"]
    pose = fit_to_intensities(model, scan, FitSettings(local=False)).part_fits["femur"].pose
    linear = LinearModel.from_samples(inputs, pose, 30, 3000)
    weights = inputs.is_in_fov(linear.base_points) * linear.volume_per_point
    residual_function = inputs.create_residual_function(
        inputs.sample_template(linear.reference_points, 2.0), weights, 2.0
    )
    basis, precision = np.ascontiguousarray(linear.basis[..., POSE_PARAMETER_COUNT:]), np.full(30, 100.0)

    def compute_cost_and_gradient(coefficients):
        residuals, gradients = residual_function(linear.base_points + basis @ coefficients)
        gradient = 2 * np.einsum("n,nd,ndp->p", residuals, gradients, basis) + 2 * precision * coefficients
        return residuals @ residuals + precision @ coefficients**2, gradient

    l_bfgs_cost = optimize.minimize(compute_cost_and_gradient, np.zeros(30), jac=True, method="L-BFGS-B").fun
    solution = solve_gauss_newton(linear.base_points, basis, residual_function, precision, np.zeros(30), 6)
    assert compute_cost_and_gradient(solution)[0] < 1.02 * l_bfgs_cost
    assert 1.02 * l_bfgs_cost < 0.95 * compute_cost_and_gradient(np.zeros(30))[0]


def test_inverse_of_blend_is_as_accurate_as_blend_of_inverses():
    fit = fit_to_intensities(
        get_bundled_model().deformation_model, preprocess_image(simulate_case(1)[0]), PAPER_FIT_SETTINGS
    ).part_fits["femur"]
    points = fit.model.reference.sample_surface_points(2000, np.random.default_rng(0))
    paper_error = compute_inverse_error(fit.displacement_field, fit.precomputed_inverse, points)
    assert paper_error < 0.3
    assert (
        compute_inverse_error(
            fit.displacement_field, invert_field(fit.displacement_field, fit.displacement_field.grid), points
        )
        <= paper_error
    )


def test_demons_registers_tibia_without_folding():
    reference, target = (
        get_bundled_model().deformation_model.part_models["tibia"].reference,
        sample_phantom(2).knee["tibia"],
    )
    field = DemonsRegistration(reference).compute_displacement_field(target, Affine())
    points = reference.sample_surface_points(2000, np.random.default_rng(0))
    initial_error, final_error = (
        np.abs(target.compute_distances(target_points) - reference.compute_distances(points))[:, BONE].mean()
        for target_points in (points, points + interpolate_values(field, points))
    )
    assert initial_error > 0.4
    assert final_error < 0.2
    assert compute_jacobian_determinants(field).min() > 0


def test_histogram_matching_reverses_gamma_curve():
    image = Volume(np.random.default_rng(0).uniform(0.4, 1.5, (30, 30, 30)), Grid.from_center(30, 1.0))
    matched = match_histogram(image.with_values(image.values**1.7), compute_tissue_quantiles(image.values))
    assert np.abs(matched.values - image.values).mean() < 0.005


def test_stored_model_is_within_half_quantization_step():
    rng, grid = np.random.default_rng(0), Grid((5, 6, 7), np.array([0.9, 1.1, 1.3]), np.array([-4.0, 2, 7]))
    reference = BoneDistanceMap(Volume(rng.uniform(-10, 10, (*grid.shape, 2)), grid), np.array([-1, 0.1, 0.2]), 0.0)
    modes = Volume(rng.uniform(-1, 1, (*grid.shape, 3, 2)) * [12.7, 2.54], grid)
    average_images = Volume(rng.uniform(0, 2, (*grid.shape, 1)), grid)
    model = DeformationModel(
        {"tibia": PartModel(reference, modes, average_images)}, rng.normal(size=3), ("own",), rng.random((1, 33))
    )
    restored = DeformationModel.from_arrays(unpack_arrays(pack_arrays(model.to_arrays())))
    tibia = restored.part_models["tibia"]
    assert list(restored.part_models) == ["tibia"]
    assert np.abs(tibia.reference.distance_maps.values - reference.distance_maps.values).max() < 0.0401
    assert np.all(np.abs(tibia.modes.values - modes.values).max(axis=(0, 1, 2, 3)) < [0.0501, 0.0101])
    assert np.abs(tibia.average_images.values - average_images.values).max() < 0.0105
    assert np.array_equal(tibia.modes.grid.get_points(), grid.get_points())
    assert np.array_equal(tibia.reference.shaft_direction, reference.shaft_direction)
    assert np.array_equal(restored.flexion_center, model.flexion_center)
    assert np.array_equal(restored.quantiles, model.quantiles)


def test_label_fit_ignores_unpaired_structures():
    _, labels = simulate_case(1)
    values = get_array(labels) * np.isin(get_array(labels), [structure.label for structure in PAIRED_STRUCTURES])
    expected = fit_labels(get_bundled_model().deformation_model, copy_geometry(labels, values)).fit
    cartilage_indices = np.argwhere(values == TIBIA.cartilage.label)
    for key, (k, j, i) in zip(("lateral_meniscus", "acl"), cartilage_indices[[0, -1]], strict=True):
        block = values[k - 1 : k + 2, j - 1 : j + 2, i - 1 : i + 2]
        block[block == 0] = STRUCTURE_BY_KEY[key].label
    result = fit_labels(get_bundled_model().deformation_model, copy_geometry(labels, values))
    assert STRUCTURE_BY_KEY["acl"].label in result.labels.values
    assert result.fit.correlation == expected.correlation


@pytest.mark.parametrize(("preset", "appearance"), [("dess", "dark marrow"), ("t1", "bright marrow")])
def test_fit_detects_side_and_appearance(preset, appearance):
    image, labels = map(mirror_image, simulate_case(0, preset))
    model = get_bundled_model().deformation_model
    fit = fit_to_intensities(model, preprocess_image(image), FitSettings(local=False))
    assert model.appearances[fit.appearance_index] == appearance
    result = segment(image)
    assert result.side == "left"
    assert min(compute_label_dice(result.labels, labels, label) for label in (FEMUR_LABEL, TIBIA_LABEL)) > 0.93


def test_local_fit_improves_on_global_fit():
    def add_unmodeled_deformation(grid, bone, bone_and_cartilage):
        offset = 2.0 * draw_smooth_noise(np.random.default_rng(0), grid, 30)
        return bone - offset, bone_and_cartilage - offset

    image, labels = simulate_case(4, edit_femur=add_unmodeled_deformation)
    local_dice, global_dice = (
        compute_label_dice(segment(image, settings=FitSettings(local=local)).labels, labels, FEMUR_LABEL)
        for local in (True, False)
    )
    assert local_dice > global_dice + 0.004


def test_fit_handles_flexed_off_center_knee_with_displaced_patella():
    posture = Posture(flexion=45, patella_up=9, patella_left=-6)
    image, labels = simulate_case(
        5,
        posture=posture,
        rotation_matrix=create_rotation_matrix(AXIS_LEFT, -20),
        size_mm=(140, 160, 150),
        offset_mm=(8, 18, -22),
        spacing_mm=1.4,
    )
    result = segment(image)
    assert result.side == "right"
    assert min(compute_label_dice(result.labels, labels, label) for label in (FEMUR_LABEL, TIBIA_LABEL)) > 0.9
    assert compute_label_dice(result.labels, labels, PATELLA.bone.label) > 0.88


def test_shafts_are_extrapolated_to_image_border():
    image, labels = simulate_case(6, size_mm=(250, 110, 104), spacing_mm=1.5)
    prediction = segment(image).labels
    assert compute_label_dice(prediction[:, :, -8:], labels[:, :, -8:], FEMUR_LABEL) > 0.85
    assert compute_label_dice(prediction[:, :, :8], labels[:, :, :8], TIBIA_LABEL) > 0.85


def test_zero_padding_is_unlabeled_and_does_not_bias_fit():
    image, labels = simulate_case(6)
    values = get_array(image)
    values[:22], values[-25:] = 0, 0
    prediction = segment(copy_geometry(image, values)).labels
    assert not get_array(prediction)[:22].any()
    assert not get_array(prediction)[-25:].any()
    assert compute_label_dice(prediction[:, :, -31:-25], labels[:, :, -31:-25], FEMUR_LABEL) > 0.95
    assert compute_label_dice(prediction[:, :, 22:28], labels[:, :, 22:28], TIBIA_LABEL) > 0.95
