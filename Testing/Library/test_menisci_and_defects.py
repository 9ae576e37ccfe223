from dataclasses import replace

import numpy as np
import pytest
from fixtures.image_operations import mirror_image
from fixtures.label_maps import add_unpaired_structures
from scipy.spatial.transform import Rotation

import KneeSegLib
from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.core.structures import BONE_PAIR_BY_KEY
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.io.label_provenance import attach_metadata
from KneeSegLib.morphology.surface import PointSet
from KneeSegLib.morphometry.bone_surface import build_bone_surface
from KneeSegLib.morphometry.defects import survey_defects
from KneeSegLib.morphometry.meniscus_measures import compute_tibial_coverage, measure_body, measure_menisci
from KneeSegLib.morphometry.nomenclature import build_table_rows, compute_compartment_totals
from KneeSegLib.preprocessing.acquisition import describe_label_acquisition

PLATEAU_RADIUS_MM = 20


@pytest.fixture(scope="module")
def knee(sample_labels):
    return add_unpaired_structures(sample_labels)


@pytest.fixture(scope="module")
def measurement(knee):
    return KneeSegLib.measure(knee)


def build_ring_phantom(axes, outer_radius_mm, height_mm):
    """Return a ring from a radius of 12 mm, 2 mm above a cylindrical plateau, with the bone's points and plateau."""
    grid = Grid.from_bounds([-30] * 3, [30] * 3, 0.5)
    heights, *horizontal = np.moveaxis(grid.get_points() @ axes.T, -1, 0)
    radii = np.hypot(*horizontal)
    ring = (radii > 12) & (radii < outer_radius_mm) & (heights > 2) & (heights < 2 + height_mm)
    top = Grid.from_center((1, 161, 161), 0.25).get_points().reshape(-1, 3)
    top = top[np.linalg.norm(top, axis=1) <= PLATEAU_RADIUS_MM]
    rim = top[np.linalg.norm(top, axis=1) > PLATEAU_RADIUS_MM - 0.25]
    bone_points = np.vstack([top, *(rim - [depth, 0, 0] for depth in np.arange(0.25, 5, 0.25))])
    return Volume(ring, grid), bone_points @ axes, PointSet(top @ axes, np.ones(len(top)))


@pytest.mark.parametrize(("seed", "outer_radius_mm", "height_mm"), [(0, 18, 4), (1, 21, 5), (2, 24, 7)])
def test_ring_phantom_has_known_measures_in_any_pose(seed, outer_radius_mm, height_mm):
    axes = Rotation.random(random_state=seed).as_matrix()
    ring, bone_points, plateau = build_ring_phantom(axes, outer_radius_mm, height_mm)
    body = measure_body(ring, bone_points, plateau, axes)
    expected_coverage = 100 * (min(outer_radius_mm, PLATEAU_RADIUS_MM) ** 2 - 12**2) / PLATEAU_RADIUS_MM**2
    assert body.extrusion_mm == pytest.approx(outer_radius_mm - PLATEAU_RADIUS_MM, abs=0.3)
    assert body.height_mm == pytest.approx(height_mm, abs=0.4)
    assert compute_tibial_coverage(ring, plateau, axes[0]) == pytest.approx(expected_coverage, abs=2.5)


def test_absent_body_is_not_measured():
    ring, bone_points, plateau = build_ring_phantom(np.eye(3), 22, 5)
    ring.values[:, np.abs(ring.grid.get_axis_coordinates(1)) < 5] = False
    assert measure_body(ring, bone_points, plateau, np.eye(3)) is None


def test_meniscus_measures_are_invariant_to_mirroring(knee, measurement):
    mirrored = KneeSegLib.measure(mirror_image(knee))
    for key, expected in measurement.menisci.items():
        assert expected.reasons == {}
        assert mirrored.menisci[key].values == pytest.approx(expected.values, rel=0.01, abs=0.1)


def test_thick_sagittal_slices_withhold_meniscal_body(measurement):
    tibia, axes = measurement.bone_surfaces["tibia"], measurement.morphology.axes["tibia"]
    coverage = replace(measurement.coverage, stored_slice_spacing=4.5)
    menisci = measure_menisci(measurement.knee.labels, measurement.soft_tissues, tibia, axes, coverage)
    assert set(menisci["medial_meniscus"].reasons) == {"height_mm", "extrusion_mm"}


def test_healthy_knee_has_no_defect(measurement):
    facts = measurement.facts()
    assert facts["defects"] == []
    assert facts["defect_notes"] == []
    assert len(facts["defect_search_plates"]) == 8


def test_defect_list_of_automatic_labels_states_its_limit(measurement):
    assert "does not rule one out" in replace(measurement, is_automatic=True).defect_survey.notes[0]


def plant_defect(measurement, bone_key, region, radius_mm, remaining_fraction):
    """Remove cartilage in a cylinder at the center of `region`. Return the labels, the LPS center and the thickness."""
    surface, labels = measurement.bone_surfaces[bone_key], measurement.knee.labels
    vertices = np.flatnonzero(
        surface.regions.get_mask(region)[surface.region_indices] & (surface.subchondral_areas > 0)
    )
    points = surface.mesh.points[vertices]
    vertex = vertices[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]
    center, normal = surface.mesh.points[vertex], surface.normals[vertex]
    thickness = surface.mesh.point_data["thickness_mm"][vertex]
    values, is_cartilage = labels.values.copy(), labels.values == {"femur": 2, "tibia": 4, "patella": 6}[bone_key]
    offsets = labels.grid.get_mask_points(is_cartilage) - center
    is_removed = np.linalg.norm(np.cross(offsets, normal), axis=1) < radius_mm
    is_removed &= (offsets @ normal > (remaining_fraction * thickness or -3)) & (offsets @ normal < 8)
    values[is_cartilage] *= ~is_removed
    return labels.with_values(values), measurement.knee.orientation.to_lps(center), thickness


@pytest.mark.parametrize(
    ("bone_key", "region", "radius_mm", "remaining_fraction"),
    [("femur", "ccMF", 3, 0), ("femur", "TrF", 8, 0), ("tibia", "eLT", 3, 0), ("patella", "P", 4, 0.3)],
)
def test_planted_defect_has_its_region_area_depth_and_position(
    measurement, bone_key, region, radius_mm, remaining_fraction
):
    labels, center, thickness = plant_defect(measurement, bone_key, region, radius_mm, remaining_fraction)
    fit, coverage = measurement.knee.fit.part_fits[bone_key], measurement.coverage
    surface = build_bone_surface(labels, BONE_PAIR_BY_KEY[bone_key], fit, coverage)
    (defect,) = survey_defects({bone_key: surface}, measurement.regions, coverage).defects
    assert (defect.subregion or defect.region) == region
    assert defect.is_full_thickness == (remaining_fraction == 0)
    assert defect.diameter_mm == pytest.approx(2 * radius_mm, rel=0.15)
    assert defect.depth_mm == pytest.approx((1 - remaining_fraction) * thickness, rel=0.3)
    assert np.linalg.norm(defect.position - center) < 2


def test_thick_slices_list_no_defect_and_say_so(measurement):
    coverage = replace(measurement.coverage, stored_slice_spacing=3)
    survey = survey_defects(measurement.bone_surfaces, measurement.regions, coverage)
    assert survey.searched_plates == []
    assert "3 mm apart" in survey.notes[0]


def test_defect_in_withheld_plate_is_not_listed(measurement):
    labels, _, _ = plant_defect(measurement, "tibia", "cMT", 4, 0)
    metadata = SegmentationMetadata(withheld_thickness={"tibial_cartilage": "the contrast hides it"})
    facts = KneeSegLib.measure(attach_metadata(measurement.knee.orientation.to_image(labels.values), metadata)).facts()
    assert facts["defects"] == []
    assert "MT, LT" in facts["defect_notes"][0]


def test_fused_series_support_only_regions_that_both_cover(knee):
    sagittal = replace(describe_label_acquisition(knee), spacing=np.array([4, 0.5, 0.5]))
    labels = knee[:, ::2, ::2]
    posterior_part = describe_label_acquisition(knee[:, int(0.33 * knee.GetHeight()) :])
    coronal = replace(posterior_part, spacing=np.array([0.5, 4, 0.5]))
    result = KneeSegLib.measure(
        attach_metadata(labels, SegmentationMetadata(acquisition=replace(sagittal, additional=(coronal,))))
    )
    assert result.regions["pMF"]["ThCtAB"] > 1
    assert result.regions["P"]["ThCtAB"] is None
    assert "only thick slices of one plane" in result.notes[-1]
    assert result.defect_survey.searched_plates == []


def test_edited_landmark_changes_measure(measurement):
    landmarks = measurement.morphology.landmarks
    position = (landmarks["medial_epicondyle"] + landmarks["lateral_epicondyle"]) / 2
    facts = replace(measurement, edited_landmarks={"medial_epicondyle": position}).facts()["morphology"]
    expected = measurement.morphology.values["epicondylar_width_mm"] / 2
    assert facts["epicondylar_width_mm"] == pytest.approx(expected, abs=0.01)
    assert facts["edited_landmarks"] == ["medial_epicondyle"]


@pytest.mark.parametrize("landmarks", [{"nose": (0, 0, 0)}, {"patellar_apex": (0, np.nan, 0)}, {"patellar_apex": "0"}])
def test_invalid_landmark_raises(knee, landmarks):
    with pytest.raises(KneeSegLib.InputError, match="`landmarks`"):
        KneeSegLib.measure(knee, landmarks=landmarks)


def test_compartment_totals_sum_plates():
    plate = {"ThCtAB": 1.5, "VC": 1000, "tAB": 10, "cAB": 9, "dAB": 10, "ThCcAB": 1.7}
    totals = compute_compartment_totals({"MT": plate, "cMF": plate | {"tAB": 6, "cAB": 3, "dAB": 50}, "LT": plate})
    assert totals["MFTC"] == {"ThCtAB": 3, "VC": 2000, "tAB": 16, "cAB": 12, "dAB": 25, "ThCcAB": 3.4}
    assert set(totals["LFTC"].values()) == {None}


def test_table_has_morphology_and_meniscus_rows(measurement):
    facts = measurement.facts()
    rows = {row["region"]: row for row in build_table_rows(facts)}
    assert rows["morphology.tt_tg_mm"]["value"] == facts["morphology"]["tt_tg_mm"]
    assert rows["medial_meniscus.extrusion_mm"]["value"] == facts["menisci"]["medial_meniscus"]["extrusion_mm"]
