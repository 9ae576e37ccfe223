"""Registering and fusing synthetic predictions, whose true shape and motion are known."""

from dataclasses import replace

import numpy as np
import pytest

from KneeSegLib.core.acquisition import Acquisition
from KneeSegLib.fusion.alignment import MAX_ALIGNMENT_ERROR_MM, FixedBone, sample_surface_points
from KneeSegLib.fusion.contrast import describe_contrast_difference
from KneeSegLib.fusion.likelihood import apply_signal_likelihood
from KneeSegLib.fusion.series import fuse_predictions
from KneeSegLib.fusion.shared_bone import apply_shared_bones
from KneeSegLib.fusion.support import DISAGREEMENT_REASON, UNRESOLVED_REASON, find_unsupported_thickness
from KneeSegLib.fusion.weighting import AlignedSeries, Observation
from KneeSegLib.geometry.affine import Affine, create_rotation_matrix
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.prediction.prediction import Prediction
from KneeSegLib.preprocessing.normalization import Scan

GRID = Grid.from_center(56, 1.0)
POINTS = GRID.get_points()
SCAN = Scan(
    Volume(np.ones(GRID.shape), GRID), Volume(np.ones(GRID.shape, bool), GRID), ImageOrientation.from_grid(GRID)
)
RADIUS_MM = 14.0
SUPERIOR, POSTERIOR, LEFT = np.eye(3)


def create_map(distances):
    return Volume((1 / (1 + np.exp(2 * distances))).astype(np.float32), GRID)


def create_ellipsoid(radii, transform):
    return create_map((np.linalg.norm(transform.inverse()(POINTS) / radii, axis=-1) - 1) * min(radii))


def create_acquisition(spacing):
    return Acquisition(GRID.low, np.eye(3)[::-1], GRID.high - GRID.low, np.array(spacing), np.ones((1, 1, 1), bool))


def create_series(spacing, error_mm=0.0, thickness_mm=3.0):
    """Return a sphere whose radius is off by `error_mm`, with cartilage at its true position on the upper half."""
    distances = np.linalg.norm(POINTS, axis=-1) - RADIUS_MM
    bone = create_map(distances - error_mm)
    outer = create_map(distances - np.where(POINTS[..., 0] > 0, thickness_mm, error_mm))
    prediction = Prediction({"tibia": (bone, outer)}, None, unpaired={"fibula": bone})
    return AlignedSeries(SCAN, prediction, create_acquisition(spacing), {"tibia": Affine()})


def measure_radius(volume, direction):
    return 0.05 * np.count_nonzero(interpolate_values(volume, np.arange(0.025, 25, 0.05)[:, None] * direction) > 0.5)


@pytest.mark.parametrize("seed", range(3))
def test_register_points_recovers_motion_of_5_mm_and_5_degrees(seed):
    rng = np.random.default_rng(seed)
    shift = rng.normal(size=3)
    motion = Affine(create_rotation_matrix(seed, 5), 5 * shift / np.linalg.norm(shift))
    fixed, moving = (create_ellipsoid([18, 13, 9], transform) for transform in (Affine(), motion))
    alignment = FixedBone.from_fraction(fixed, SCAN).register_points(sample_surface_points(moving, SCAN), Affine())
    np.testing.assert_allclose(alignment.transform(15 * np.eye(3)), motion(15 * np.eye(3)), atol=0.2)


def test_surface_points_lie_on_surface():
    points = sample_surface_points(create_ellipsoid([RADIUS_MM] * 3, Affine()), SCAN)
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), RADIUS_MM, atol=0.2)


def test_register_points_reports_error_for_other_shape():
    fixed, moving = (create_ellipsoid(radii, Affine()) for radii in ([18, 13, 9], [15, 15, 12]))
    alignment = FixedBone.from_fraction(fixed, SCAN).register_points(sample_surface_points(moving, SCAN), Affine())
    assert alignment.error_mm > MAX_ALIGNMENT_ERROR_MM


def test_fusion_follows_series_whose_slices_are_perpendicular_to_surface():
    sagittal, coronal = create_series([0.4, 0.4, 4], error_mm=1), create_series([0.4, 4, 0.4], error_mm=-1)
    prediction = fuse_predictions(sagittal, [coronal])
    for volume in (prediction.fractions["tibia"][0], prediction.unpaired["fibula"]):
        errors = [measure_radius(volume, direction) - RADIUS_MM for direction in (POSTERIOR, LEFT, SUPERIOR)]
        np.testing.assert_allclose(errors, [1, -1, 0], atol=0.25)


def test_thick_series_barely_changes_thin_one():
    prediction = fuse_predictions(create_series([0.4, 0.4, 0.7]), [create_series([0.4, 4, 0.4], error_mm=1)])
    assert measure_radius(prediction.fractions["tibia"][0], SUPERIOR) == pytest.approx(RADIUS_MM, abs=0.3)


def test_series_has_no_weight_outside_its_field_of_view():
    coronal = create_series([0.4, 4, 0.4], error_mm=-1)
    coronal = replace(coronal, scan=SCAN.crop(GRID.low, GRID.high * [1, 1, 0]))
    bone, _ = fuse_predictions(create_series([0.4, 0.4, 4], error_mm=1), [coronal]).fractions["tibia"]
    errors = [measure_radius(bone, direction) - RADIUS_MM for direction in (LEFT, -LEFT)]
    np.testing.assert_allclose(errors, [1, -1], atol=0.25)


SAGITTAL, CORONAL = [0.4, 0.4, 4], [0.4, 4, 0.4]


@pytest.mark.parametrize(
    ("spacing", "thickness_mm", "best_reason", "expected_reason"),
    [
        (CORONAL, 3.1, "unclear", None),
        (SAGITTAL, 3.1, "unclear", "unclear"),
        (CORONAL, 2.5, "unclear", "unclear"),
        (CORONAL, 2.5, None, None),
        (CORONAL, 1.5, None, DISAGREEMENT_REASON),
    ],
)
def test_thickness_needs_best_series_or_agreement_of_two_planes(spacing, thickness_mm, best_reason, expected_reason):
    best, other = create_series(SAGITTAL), create_series(spacing, thickness_mm=thickness_mm)
    withheld = {"tibial_cartilage": best_reason} if best_reason else {}
    reasons = find_unsupported_thickness(
        fuse_predictions(best, [other]).fractions, [best, other], withheld, 0.12, [other]
    )
    assert reasons.get("tibial_cartilage") == expected_reason


def test_agreement_of_series_that_hide_cartilage_base_supports_nothing():
    all_series, withheld = [create_series(SAGITTAL), create_series(CORONAL)], {"tibial_cartilage": "hidden"}
    assert find_unsupported_thickness(all_series[0].prediction.fractions, all_series, withheld, 0.12, []) == withheld


@pytest.mark.parametrize(
    ("spacing", "expected"), [(SAGITTAL, {"tibial_cartilage": UNRESOLVED_REASON}), ([0.5] * 3, {})]
)
def test_series_in_which_bone_is_not_registered_does_not_support_thickness(spacing, expected):
    best, other = create_series(spacing), replace(create_series(CORONAL), transforms={"femur": Affine()})
    assert find_unsupported_thickness(best.prediction.fractions, [best, other], {}, 0.12, []) == expected


@pytest.mark.parametrize(("contrast", "min_shift_mm", "max_shift_mm"), [(0.8, 0.25, 0.8), (0, -0.06, 0.06)])
def test_signal_moves_uncertain_outline_only_toward_visible_edge(contrast, min_shift_mm, max_shift_mm):
    distances = np.linalg.norm(POINTS, axis=-1) - RADIUS_MM
    scan = replace(SCAN, volume=Volume(1 - contrast * create_map(4 * distances.clip(-5, 5)).values, GRID))
    prior = create_map((distances + 0.7) / 2)
    observation = Observation(replace(create_series(CORONAL), scan=scan), [prior], Affine(), "medial_meniscus")
    shift_mm = measure_radius(apply_signal_likelihood(prior, [observation]), LEFT) - measure_radius(prior, LEFT)
    assert min_shift_mm < shift_mm < max_shift_mm


def test_shared_bone_cancels_bone_error_and_keeps_thinning():
    first, second = create_series([0.5] * 3, 0.4, 3.0), create_series([0.5] * 3, -0.4, 2.5)
    predictions = apply_shared_bones(first, [second]), apply_shared_bones(second, [first])
    covered, denuded = (
        [np.diff([measure_radius(volume, direction) for volume in item.fractions["tibia"]])[0] for item in predictions]
        for direction in (SUPERIOR, -SUPERIOR)
    )
    np.testing.assert_allclose(covered, [3.0, 2.5], atol=0.11)
    np.testing.assert_allclose(denuded, 0, atol=0.01)


def test_effective_spacing_counts_only_series_that_acquired_point():
    coronal = replace(create_acquisition([0.4, 4, 0.4]), extent=np.array([28.0, 56, 56]))
    acquisition = replace(create_acquisition([0.4, 0.4, 4]), additional=(coronal,))
    stored = Acquisition.from_dict(acquisition.to_dict())
    assert stored.get_spacing_along([1, 0, 0]) == 0.4
    assert stored.get_spacing_at([[0, 0, -10], [0, 0, 10]], [1, 0, 0]).tolist() == [0.4, 4]
    assert stored.slice_spacing == 4


def test_contrast_difference_names_tissue_in_either_order():
    first, second = {"marrow": 0.2, "cartilage": 1.9}, {"marrow": 0.25, "cartilage": 1.2}
    assert "cartilage" in describe_contrast_difference(first, second)
    assert describe_contrast_difference(second, first) == describe_contrast_difference(first, second)


@pytest.mark.parametrize("second", [{}, {"cartilage": 1.8}])
def test_similar_or_unknown_contrast_is_no_difference(second):
    assert not describe_contrast_difference({"cartilage": 1.9}, second)
