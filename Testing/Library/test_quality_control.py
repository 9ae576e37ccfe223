import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from fixtures.quality_metrics import GOOD_PAIR, THRESHOLDS, create_metrics, create_structure_metrics

from KneeSegLib.core.structures import STRUCTURE_BY_KEY
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.prediction.prediction import Prediction
from KneeSegLib.preprocessing.normalization import Scan
from KneeSegLib.quality_control.assessment import assess_quality
from KneeSegLib.quality_control.base_visibility import HIDDEN_BASE_REASON, is_base_hidden
from KneeSegLib.quality_control.cartilage_metrics import compute_cartilage_metrics
from KneeSegLib.quality_control.defects import find_defects
from KneeSegLib.quality_control.laterality import resolve_laterality
from KneeSegLib.quality_control.thresholds import ErrorModel, QualityThresholds
from KneeSegLib.quality_control.uncertainty import Finding, compute_uncertainty_image, locate_peak
from KneeSegLib.quality_control.verdict import QualityAssessment
from KneeSegLib.simulation.sequences import SEQUENCE_CONTRASTS


def assess_metrics(metrics, thresholds=THRESHOLDS, keys=STRUCTURE_BY_KEY, to_lps=None):
    return assess_quality(metrics, thresholds, list(keys), to_lps or Affine())


def get_doubtful_keys(verdict):
    return [key for key, grade in verdict.structure_verdicts.items() if grade != "ok"]


def test_good_metrics_give_ok_for_every_structure_without_reasons():
    verdict = assess_metrics(create_metrics())
    assert verdict.structure_verdicts == dict.fromkeys(STRUCTURE_BY_KEY, "ok")
    assert (verdict.overall, verdict.reasons, verdict.places, verdict.withheld_thickness) == ("ok", [], [], {})


@pytest.mark.parametrize(
    ("changes", "grades", "doubtful_keys", "reason"),
    [
        ({"cartilage": create_structure_metrics(0.3)}, ("ok", "review"), ["tibial_cartilage"], "uncertain"),
        ({"cartilage": None}, ("ok", "review"), ["tibial_cartilage"], "Unusually little"),
        ({"cartilage_ratio": 2.2}, ("ok", "review"), ["tibial_cartilage"], "Unusually much"),
        ({"joint_coverage": 0.7}, ("ok", "review"), ["tibial_cartilage"], "field of view"),
        ({"bone": create_structure_metrics(0.08)}, ("review", "ok"), ["tibia"], "tibia is uncertain"),
        ({"joint_coverage": 0.1}, ("review", "review"), ["tibia", "tibial_cartilage"], "outside the scan"),
        ({"scale": 1.4}, ("review", "review"), list(STRUCTURE_BY_KEY), "unusually large"),
        ({"correlation": 0.5}, ("failed", "failed"), list(STRUCTURE_BY_KEY), "could not be recognised"),
        ({"scale": 0.5}, ("failed", "failed"), list(STRUCTURE_BY_KEY), "human size"),
    ],
)
def test_poor_tibial_metric_gives_grade_and_located_reason(changes, grades, doubtful_keys, reason):
    verdict = assess_metrics(create_metrics(tibia=replace(GOOD_PAIR, **changes)))
    assert (verdict.bone, verdict.cartilage) == grades
    assert verdict.overall == ("failed" if "failed" in grades else "review")
    assert get_doubtful_keys(verdict) == doubtful_keys
    assert len(verdict.reasons) == 1
    assert reason in verdict.reasons[0]
    assert [location.reason for location in verdict.places] == verdict.reasons


@pytest.mark.parametrize("key", ["acl", "fibula", "medial_meniscus"])
def test_doubtful_unpaired_structure_lowers_only_its_own_grade(key):
    metrics = create_metrics()
    metrics.unpaired[key] = create_structure_metrics(0.5)
    verdict = assess_metrics(metrics)
    assert (verdict.overall, get_doubtful_keys(verdict)) == ("ok", [key])
    assert assess_metrics(metrics, keys=[key]).overall == "review"


def test_missing_ligament_is_reported_only_if_searched_for():
    metrics = create_metrics()
    del metrics.unpaired["acl"]
    verdict = assess_metrics(metrics)
    assert (verdict.overall, verdict.not_found, get_doubtful_keys(verdict)) == ("ok", ["acl"], ["acl"])
    assert "not a diagnosis" in verdict.reasons[0]
    assert assess_metrics(metrics, keys=["femur", "pcl"]).reasons == []


@pytest.mark.parametrize(("slice_spacing", "expected_grade"), [(0.7, "review"), (4.0, "ok")])
def test_cartilage_is_judged_against_slice_spacing(slice_spacing, expected_grade):
    metrics = create_metrics(tibia=replace(GOOD_PAIR, cartilage=create_structure_metrics(0.27)))
    assert assess_metrics(replace(metrics, slice_spacing=slice_spacing)).cartilage == expected_grade


def test_thickness_is_withheld_only_where_its_predicted_error_is_large():
    verdict = assess_metrics(create_metrics(tibia=replace(GOOD_PAIR, cartilage=create_structure_metrics(0.15))))
    assert (verdict.cartilage, list(verdict.withheld_thickness)) == ("ok", ["tibial_cartilage"])


def test_hidden_base_withholds_every_thickness_but_keeps_the_outlines_ok():
    verdict = assess_metrics(replace(create_metrics(), has_hidden_base=True))
    assert (verdict.cartilage, list(verdict.withheld_thickness.values())) == ("ok", [HIDDEN_BASE_REASON] * 3)


def test_locations_are_ranked_by_impact_in_lps():
    defects = [Finding(np.array([1, 0, 0]), 20.0), Finding(np.array([2, 0, 0]), 900.0)]
    metrics = create_metrics(tibia=replace(GOOD_PAIR, defects=defects))
    verdict = assess_metrics(replace(metrics, void=Finding(np.array([3, 0, 0]), 500.0)), to_lps=Affine(-np.eye(3)))
    stored = json.loads(json.dumps(verdict.to_dict()))
    assert [location["lps_mm"][0] for location in stored["places"]] == [-2, -3, -1]
    assert [location["structure"] for location in stored["places"]] == ["tibial_cartilage", "", "tibial_cartilage"]
    assert assess_metrics(metrics).overall == "ok"


def test_uncalibrated_thresholds_give_review_and_use_no_error_model():
    metrics = create_metrics(tibia=replace(GOOD_PAIR, cartilage=create_structure_metrics(0.5)))
    verdict = assess_metrics(metrics, replace(THRESHOLDS, calibrated=False))
    assert set(verdict.structure_verdicts.values()) == {"review"}
    assert (len(verdict.reasons), verdict.withheld_thickness) == (1, {})


def test_structure_without_error_model_gets_review():
    error_models = {key: model for key, model in THRESHOLDS.error_models.items() if key != "pcl"}
    assert get_doubtful_keys(assess_metrics(create_metrics(), replace(THRESHOLDS, error_models=error_models))) == [
        "pcl"
    ]


@pytest.mark.parametrize(
    ("features", "expected_error"), [({"x": -2.0}, np.exp(-4.5)), ({"x": 0.1}, 1), ({"x": np.nan}, 1), ({}, 1)]
)
def test_error_model_does_not_extrapolate(features, expected_error):
    assert ErrorModel(-1, {"x": 2}, 0.5, {"x": 0}).predict_error(features, 1) == pytest.approx(expected_error)


def test_thresholds_round_trip_through_stored_form():
    assert QualityThresholds.from_dict(json.loads(json.dumps(THRESHOLDS.to_dict()))) == THRESHOLDS


def test_format_1_thresholds_are_uncalibrated():
    stored = {"failing_correlation": 0.5, "calibrated": True, "bone_forecast": 0.96, "bone_weights": {"certainty": 1}}
    assert QualityThresholds.from_dict(stored) == QualityThresholds(0.5)


@pytest.mark.parametrize(
    ("detected_side", "is_confident", "requested_side", "header_side", "expected_side", "expected_grade"),
    [
        ("left", True, "unknown", "unknown", "left", "ok"),
        ("left", True, "right", "unknown", "right", "review"),
        ("left", True, "left", "right", "left", "review"),
        ("left", True, "unknown", "right", "unknown", "review"),
        ("left", False, "unknown", "unknown", "unknown", "review"),
        ("left", False, "unknown", "right", "right", "ok"),
        ("unknown", True, "left", "unknown", "left", "ok"),
    ],
)
def test_laterality_resolution(detected_side, is_confident, requested_side, header_side, expected_side, expected_grade):
    verdict = QualityAssessment()
    assert resolve_laterality(verdict, detected_side, is_confident, requested_side, header_side) == expected_side
    assert verdict.overall == expected_grade
    assert [location.reason for location in verdict.places] == verdict.reasons


def create_plate_with_hole(center, hole_radius_mm, plate_radius_mm=20.0):
    """Return the arguments of `find_defects` for a flat bone with 2 mm of cartilage on a disc, of 20 mm in the fit."""
    grid = Grid.from_center([30, 120, 120], 0.5)
    points, coarse_grid = grid.get_points(), grid.with_spacing(1.5)
    is_covered = np.linalg.norm(points[..., 1:], axis=-1) < plate_radius_mm
    is_covered &= np.linalg.norm(points[..., 1:] - center, axis=-1) > hole_radius_mm
    maps = tuple(Volume(np.float32(points[..., 0] < height), grid) for height in (0, 2 * is_covered))
    points = coarse_grid.get_points()
    outer_distance = points[..., 0] - 2 * (np.linalg.norm(points[..., 1:], axis=-1) < 20)
    distance_map = Volume(np.stack([points[..., 0], outer_distance], axis=-1), coarse_grid)
    return maps, distance_map, np.ones(coarse_grid.shape, bool)


@pytest.mark.parametrize(("center", "radius_mm"), [((5, -3), 1.6), ((0, 0), 6), ((0, 14.5), 2)])
def test_defect_has_center_and_volume_of_hole(center, radius_mm):
    [defect] = find_defects(*create_plate_with_hole(center, radius_mm))
    assert defect.point == pytest.approx([0, *center], abs=1.5)
    assert defect.impact_mm3 == pytest.approx(2 * np.pi * radius_mm**2, rel=0.15)


def test_defect_that_opens_onto_rim_is_found():
    [defect] = find_defects(*create_plate_with_hole((0, 17), 7))
    assert defect.point == pytest.approx([0, 0, 14], abs=2.5)


def test_narrower_plate_and_unacquired_hole_are_not_defects():
    assert find_defects(*create_plate_with_hole((0, 0), 0, plate_radius_mm=18)) == []
    maps, distance_map, is_acquired = create_plate_with_hole((0, 0), 5)
    assert find_defects(maps, distance_map, ~is_acquired) == []


def test_peak_is_at_largest_volume_and_not_at_border():
    grid = Grid.from_center([20, 30, 30], 1.5)
    density = np.zeros(grid.shape)
    density[0, 0, :2] = density[9:12, 20, 8] = 1
    peak = locate_peak(Volume(density, grid))
    assert peak.point == pytest.approx(grid.origin + 1.5 * np.array([10, 20, 8]))
    assert peak.impact_mm3 == pytest.approx(3 * grid.voxel_volume, rel=0.1)


def test_uncertainty_image_is_bright_only_at_undecided_voxels_in_lps():
    grid = Grid.from_center([40, 40, 40], 0.5)
    probability = np.float32(grid.get_points()[..., 0] < 0)
    probability[26:34, 4:12, 16:24] = 0.5  # centered at 5 mm superior and 6 mm anterior
    prediction = Prediction({"femur": (Volume(probability, grid),) * 2}, fit=None)
    image = compute_uncertainty_image(prediction, ImageOrientation.from_grid(grid))
    assert image[image.TransformPhysicalPointToIndex((0, -6, 5))] == 255
    assert np.count_nonzero(sitk.GetArrayViewFromImage(image)) == 4**3


def create_flat_plate(compute_signal, blur=0.3):
    """Return a scan, and the probabilities of a cartilage from 0 to 2 mm along the first axis."""
    grid = Grid.from_center([48, 60, 60], 0.5)
    points, acquired = grid.get_points(), Volume(np.ones(grid.shape, bool), grid)
    scan = Scan(Volume(compute_signal(points), grid), acquired, ImageOrientation.from_grid(grid))
    return scan, tuple(Volume(1 / (1 + np.exp((points[..., 0] - boundary) / blur)), grid) for boundary in (0, 2))


@pytest.mark.parametrize("sequence", ["dess", "dess-echo1", "dess-echo2", "t1", "pd-fs", "t2-fs"])
def test_base_is_hidden_only_on_long_echoes_with_fat_suppression(sequence):
    contrast = SEQUENCE_CONTRASTS[sequence]
    signals = np.array([contrast.marrow, contrast.cartilage, contrast.meniscus])
    scan, maps = create_flat_plate(lambda points: np.hypot(signals[np.digitize(points[..., 0], [0, 2])], 0.02))
    meniscus = maps[1].with_values(1 - maps[1].values)
    prediction = Prediction({"tibia": maps}, None, unpaired={"medial_meniscus": meniscus})
    assert is_base_hidden(scan, prediction) == (sequence in ("dess-echo2", "t2-fs"))
    assert not is_base_hidden(scan, replace(prediction, unpaired={}))


@pytest.mark.parametrize("blur", [0.3, 0.45])
def test_cartilage_metrics_of_flat_plate(blur):
    scan, probabilities = create_flat_plate(lambda points: np.where(points[..., 1] < 0, 0.48, 0.98), blur)
    metrics = compute_cartilage_metrics(scan, probabilities)
    assert (metrics.base_blur, metrics.surface_blur, metrics.thickness) == pytest.approx((blur, blur, 2), rel=0.15)
    assert metrics.unevenness == pytest.approx(np.log(2), rel=0.01)
    assert compute_cartilage_metrics(scan, (probabilities[0], probabilities[0])) is None


@pytest.mark.parametrize("angle", [0, 30, 90])
def test_alignment_is_squared_cosine_of_gradient_angle(angle):
    direction = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle)), 0])
    metrics = compute_cartilage_metrics(*create_flat_plate(lambda points: 1 + 0.03 * points @ direction))
    assert (metrics.base_alignment, metrics.surface_alignment) == pytest.approx([direction[0] ** 2] * 2, abs=0.02)


def test_detail_depends_on_sharpness_but_not_gain():
    def compute_detail(gain, width):
        plate = create_flat_plate(lambda points: gain * np.exp(-np.square((points[..., 0] - 1) / width)))
        return compute_cartilage_metrics(*plate).detail

    assert compute_detail(0.3, 1) == pytest.approx(compute_detail(1, 1), abs=0.01)
    assert compute_detail(1, 1) > compute_detail(1, 4) + 0.5


@pytest.mark.parametrize(("bone_signal", "expected_contrast"), [(0.0, 0.75 * 0.98), (0.98, 0.0)])
def test_base_contrast_compares_deep_cartilage_with_bone(bone_signal, expected_contrast):
    # A quarter of the outermost 1 mm voxel of bone is cartilage.
    scan, probabilities = create_flat_plate(lambda points: np.where(points[..., 0] < 0, bone_signal, 0.98))
    assert compute_cartilage_metrics(scan, probabilities).base_contrast == pytest.approx(expected_contrast, abs=0.01)
