"""`segment` with several series, `structures` and `output_spacing`; and the visits of one knee."""

import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from fixtures.dicom_datasets import create_dicom_slices, save_dicom
from fixtures.image_operations import get_array, get_geometry

import KneeSegLib
from KneeSegLib import InputError
from KneeSegLib.fusion.contrast import describe_contrast_difference, measure_contrast
from KneeSegLib.io.label_maps import read_labels
from KneeSegLib.io.label_provenance import read_stored_metadata
from KneeSegLib.pipeline.visits import UNSHARED_NOTE, share_bone_surfaces

SHIFT_MM = np.array([2.0, -3.0, 3.0])


@pytest.fixture(scope="module")
def study_result(sample_scan, tmp_path_factory):
    """A DICOM study of a coronal series in which the knee has moved, a sagittal one, and one of noise."""
    sagittal = sitk.PermuteAxes(sitk.BinShrink(sample_scan, (3, 1, 1)), (1, 2, 0))
    coronal = sitk.PermuteAxes(sitk.BinShrink(sample_scan, (1, 6, 1)), (2, 0, 1))
    coronal.SetOrigin((coronal.GetOrigin() + SHIFT_MM).tolist())
    noise = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 200, get_array(coronal).shape, np.uint16))
    noise.CopyInformation(coronal)
    directory = tmp_path_factory.mktemp("study")
    for number, image in enumerate((coronal, sagittal, noise), 1):
        save_dicom(create_dicom_slices(image, SeriesNumber=number, FrameOfReferenceUID="1.2.5"), directory)
    return KneeSegLib.segment(directory)


def test_study_fuses_matching_series_and_leaves_out_noise(study_result):
    usages = [(item["series"], item["best"], item["used"]) for item in study_result.facts()["series"]]
    assert usages == [(2, True, True), (1, False, True), (3, False, False)]
    assert "Series 3 (coronal) was left out" in " ".join(study_result.notes)


def test_study_recovers_motion_of_each_bone(study_result):
    center = np.array(study_result.verdict.joint_center)
    shifts = [transform(center) - center for transform in study_result.series[1].transforms.values()]
    np.testing.assert_allclose(shifts, [SHIFT_MM] * 3, atol=1.0)


def test_study_labels_lie_on_best_series_and_store_further_acquisition(study_result):
    np.testing.assert_allclose(get_geometry(study_result.labels), get_geometry(study_result.source.image))
    assert read_stored_metadata(study_result.labels).acquisition.get_spacing_along([1, 0, 0]) < 1.5
    assert study_result.fine_labels.GetSpacing() == (0.5, 0.5, 0.5)


def test_isotropic_result_is_saved_as_dicom_seg_of_best_series(study_result, tmp_path):
    replace(study_result, output_spacing=1.0).save(tmp_path / "labels.dcm")
    saved = get_array(read_labels(tmp_path / "labels.dcm"))
    assert saved.shape == get_array(study_result.labels).shape
    assert np.mean(saved == get_array(study_result.labels)) > 0.98


def test_report_shows_each_fused_series_with_its_number(study_result, tmp_path):
    KneeSegLib.export(study_result, report=tmp_path / "report.html")
    headings = re.findall(r"Acquired (\w+) slices.*number (\d)", (tmp_path / "report.html").read_text("utf-8"))
    assert headings == [("sagittal", "2"), ("coronal", "1")]


def test_output_spacing_keeps_position(sample_result):
    labels = replace(sample_result, output_spacing=0.8).labels
    resampled = get_array(sitk.Resample(labels, sample_result.labels, sitk.Transform(), sitk.sitkNearestNeighbor))
    assert labels.GetSpacing() == (0.8, 0.8, 0.8)
    assert np.mean(resampled == get_array(sample_result.labels)) > 0.985


def test_structures_keep_their_voxels(sample_scan, sample_result):
    result, expected = KneeSegLib.segment(sample_scan, structures=["tibia", 2]), get_array(sample_result.labels)
    np.testing.assert_array_equal(get_array(result.labels), expected * np.isin(expected, (2, 3)))
    assert result.metadata.structures == ("femoral_cartilage", "tibia")
    assert result.surfaces().keys() == {"femoral_cartilage", "tibia"}


@pytest.mark.parametrize(
    "arguments",
    [{"structures": ["skull"]}, {"structures": []}, {"output_spacing": 0.01}, {"output_spacing": float("nan")}],
)
def test_invalid_argument_is_rejected_before_reading(arguments):
    with pytest.raises(InputError, match=f"`{next(iter(arguments))}`"):
        KneeSegLib.segment("missing.nrrd", **arguments)


def test_shared_bones_do_not_depend_on_order_of_visits(sample_result, study_result):
    forward, backward = (share_bone_surfaces([sample_result, study_result][::step]) for step in (1, -1))
    assert forward[1].notes[-1] == "The bone surface is shared between 2 visits."
    assert not np.array_equal(get_array(forward[1].labels), get_array(study_result.labels))
    for first, second in zip(forward, backward[::-1], strict=True):
        np.testing.assert_array_equal(get_array(first.labels), get_array(second.labels))


def test_failed_visit_shares_no_bone(sample_result):
    failed = replace(sample_result, verdict=replace(sample_result.verdict, bone="failed"))
    assert [result.notes[-1] for result in share_bone_surfaces([sample_result, failed])] == [UNSHARED_NOTE] * 2


def test_contrast_ignores_gain_and_detects_other_weighting(sample_scan, sample_result):
    image = sitk.Cast(sample_scan, sitk.sitkFloat32)
    scaled, compressed = (measure_contrast(item, sample_result.labels) for item in (3 * image, sitk.Pow(image, 0.4)))
    assert not describe_contrast_difference(sample_result.contrast, scaled)
    assert describe_contrast_difference(sample_result.contrast, compressed)
