import json
import os
import shutil
import subprocess
import sys
import sysconfig

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from fixtures.image_files import get_ras_affine, write_raw_nifti
from fixtures.image_operations import (
    compute_label_dice,
    copy_geometry,
    get_array,
    get_geometry,
    mirror_image,
    permute_and_flip,
    to_lps_image,
)
from fixtures.phantoms import sample_phantom, simulate_case
from helpers import DATA, require_shared_data
from scipy import ndimage

import KneeSegLib
from KneeSegLib.core.constants import SAMPLE_LABELS
from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.core.structures import BONE_PAIRS, FEMUR, STRUCTURE_BY_KEY, TIBIA
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.io.image_metadata import METADATA_KEY
from KneeSegLib.io.images import read_image
from KneeSegLib.io.scans import LATERALITY_KEY
from KneeSegLib.prediction.fractions import compute_fit_fractions
from KneeSegLib.prediction.rasterize import rasterize_labels
from KneeSegLib.simulation.noise import draw_smooth_noise


def compute_min_bone_dice(labels, reference):
    return min(compute_label_dice(labels, reference, pair.bone.label) for pair in BONE_PAIRS)


def test_sample_result_has_scan_grid_side_and_verdict(sample_result, sample_scan):
    assert get_geometry(sample_result.labels) == get_geometry(sample_scan)
    assert sample_result.side == "right"
    assert sample_result.verdict.overall == "ok"
    assert not sample_result.verdict.not_found
    assert sample_result.notes == []


@pytest.mark.parametrize(
    ("key", "min_dice"),
    [("femur", 0.98), ("tibia", 0.98), ("patella", 0.94), ("femoral_cartilage", 0.91), ("tibial_cartilage", 0.89),
     ("patellar_cartilage", 0.92)],
)  # fmt: skip
def test_sample_dice(sample_result, sample_labels, key, min_dice):
    assert compute_label_dice(sample_result.labels, sample_labels, STRUCTURE_BY_KEY[key].label) > min_dice


def test_network_cartilage_is_more_accurate_than_shape_fit():
    # Not on the sample: it has the model's mean shape, which the fit reproduces without looking.
    scan, reference = simulate_case(2, size_mm=(90, 110, 104), spacing_mm=0.65)
    result = KneeSegLib.segment(scan)
    orientation, fit = result.pipeline_result.scan.orientation, result.pipeline_result.prediction.fit
    fitted_labels = orientation.to_image(
        rasterize_labels(orientation.grid, compute_fit_fractions(fit, orientation.grid))
    )
    for label in (pair.cartilage.label for pair in BONE_PAIRS):
        fitted_dice = compute_label_dice(fitted_labels, reference, label)
        assert compute_label_dice(result.labels, reference, label) > fitted_dice + 0.01, label


def test_installed_command_is_independent_of_storage_order_path_and_locale(sample_result, sample_scan, tmp_path):
    image = permute_and_flip(sample_scan, (2, 0, 1), (1, 0, 0))
    transform = sitk.Euler3DTransform((0, 0, 0), 0.2, -0.15, 0.25, (900, -1500, 2000))
    image.SetOrigin(transform.TransformPoint(image.GetOrigin()))
    direction = np.reshape(transform.GetMatrix(), (3, 3)) @ np.reshape(image.GetDirection(), (3, 3))
    image.SetDirection(direction.ravel().tolist())
    (directory := tmp_path / "genou é 膝").mkdir()
    sitk.WriteImage(sitk.Cast(image, sitk.sitkFloat32) * 1e-3, directory / "scan.nrrd")
    executable = shutil.which("kneeseg", path=sysconfig.get_path("scripts"))
    assert executable, "The package is not installed"
    process = subprocess.run(
        [executable, "segment", "scan.nrrd", "-o", directory / "out.MHA", "--json", "out.json"],
        cwd=directory,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        capture_output=True,
        text=True,
        check=True,
    )
    labels = sitk.ReadImage(directory / "out.MHA", imageIO="MetaImageIO")
    result = json.loads((directory / "out.json").read_text())
    np.testing.assert_allclose(get_geometry(labels), get_geometry(image), atol=1e-3)
    aligned_labels = sitk.Resample(labels, sample_scan, transform, sitk.sitkNearestNeighbor)
    assert compute_min_bone_dice(aligned_labels, sample_result.labels) > 0.998
    assert "Finding the knee" in process.stderr
    assert {"side": "right", "method": "auto", "version": KneeSegLib.__version__}.items() <= result.items()
    assert result["model"]["bundled"]
    assert "genou" not in json.dumps(result)


def test_mirrored_knee_gives_mirrored_labels_and_contradicts_header_side(sample_result, sample_scan):
    image = mirror_image(sample_scan)
    image.SetMetaData(LATERALITY_KEY, "R")
    result = KneeSegLib.segment(image)
    assert compute_min_bone_dice(mirror_image(result.labels), sample_result.labels) > 0.99
    assert (result.side, result.verdict.overall) == ("unknown", "review")
    assert "looks like a left one, but is, by its DICOM header, right" in result.verdict.reasons[-1]


def test_sagittal_array_with_identity_direction_has_unknown_side(sample_result, sample_scan):
    image, expected_labels = (
        permute_and_flip(source, (1, 2, 0), (0, 1, 0)) for source in (sample_scan, sample_result.labels)
    )
    image.SetDirection(np.eye(3).ravel().tolist())
    result = KneeSegLib.segment(image)
    assert compute_min_bone_dice(result.labels, copy_geometry(image, get_array(expected_labels))) > 0.99
    assert result.side == "unknown"
    assert "not anatomical" in result.notes[0]


def test_contradictory_nifti_forms_give_unknown_side_and_are_kept(sample_scan, tmp_path):
    sform, qform = np.diag([-1, 1, 1, 1]) @ get_ras_affine(sample_scan), get_ras_affine(sample_scan)
    result = KneeSegLib.segment(write_raw_nifti(tmp_path / "scan.nii", sample_scan, sform, qform))
    assert result.side == "unknown"
    assert "mirror images" in result.notes[-1]
    result.save(tmp_path / "labels.nii.gz")
    header = nibabel.load(tmp_path / "labels.nii.gz").header
    np.testing.assert_allclose([header.get_sform(), header.get_qform()], [sform, qform], atol=1e-4)


def test_bilateral_scan_requires_side_and_segments_that_knee():
    right_scan, right_labels = simulate_case(1, size_mm=(110, 120, 130), spacing_mm=1.3)
    bilateral_scan = sitk.GetImageFromArray(
        np.concatenate([get_array(right_scan), get_array(mirror_image(right_scan))], axis=2)
    )
    bilateral_scan.SetSpacing(right_scan.GetSpacing())
    with pytest.raises(KneeSegLib.InputError, match="both knees.*`side"):
        KneeSegLib.segment(bilateral_scan)
    result = KneeSegLib.segment(bilateral_scan, side="left")
    right_half, left_half = np.split(get_array(result.labels), 2, axis=2)
    assert result.side == "left"
    assert not right_half.any()
    assert compute_label_dice(copy_geometry(right_scan, left_half), mirror_image(right_labels), FEMUR.bone.label) > 0.96


def create_scan_without_knee(kind):
    if kind == "shaft":
        return simulate_case(0, "t1", size_mm=(90, 110, 90), offset_mm=(100, 0, 0), spacing_mm=1.5)[0]
    rng, grid = np.random.default_rng(0), Grid.from_center([64, 64, 48], 1.7)
    noise = np.abs(rng.normal(0, 0.03, grid.shape))
    blob = np.exp(-np.square(grid.get_points()).sum(axis=-1) / 2500) * (1 + 0.1 * draw_smooth_noise(rng, grid, 25))
    return to_lps_image(Volume(noise + blob * (kind == "blob"), grid))


@pytest.mark.parametrize(
    ("kind", "method"), [("noise", "auto"), ("blob", "auto"), ("shaft", "auto"), ("noise", "deformation-model")]
)
def test_scan_without_knee_exits_3_with_one_message_and_no_labels(tmp_path, kind, method):
    sitk.WriteImage(create_scan_without_knee(kind), tmp_path / "scan.nrrd")
    arguments = ["segment", tmp_path / "scan.nrrd", "-o", tmp_path / "a.nrrd", "--json", tmp_path / "a.json"]
    command = [sys.executable, "-m", "KneeSegLib", *arguments, "--method", method, "--quiet"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 3
    assert len(process.stderr.splitlines()) == 1, process.stderr
    assert not (tmp_path / "a.nrrd").exists()
    assert json.loads((tmp_path / "a.json").read_text())["verdict"] == "failed"


def test_metal_void_gives_review_with_location():
    image, _ = simulate_case(1, "pd")
    grid, center = Grid.from_center(image.GetSize()[::-1], 1.2), np.array([-22, 5, 18])
    attenuation = np.clip(np.linalg.norm(grid.get_points() - center, axis=-1) / 4 - 4, 0, 1).astype(np.float32)
    verdict = KneeSegLib.segment(copy_geometry(image, get_array(image) * attenuation + 0.01)).verdict
    assert verdict.bone == "review"
    assert "metal" in " ".join(verdict.reasons)
    assert np.linalg.norm(verdict.places[0].position - center[::-1]) < 8


def test_joint_cut_by_field_of_view_gives_cartilage_review(sample_scan):
    verdict = KneeSegLib.segment(sample_scan[:62]).verdict
    assert verdict.cartilage == "review"
    assert "field of view" in " ".join(verdict.reasons)


def test_blank_slices_give_review_and_are_stored_as_not_acquired(sample_scan, sample_result, tmp_path):
    image = sitk.Image(sample_scan)
    image[55:58, :, :] = 0
    result = KneeSegLib.segment(image)
    assert (result.verdict.bone, result.verdict.cartilage) == ("review", "review")
    assert "Blank slices" in " ".join(result.verdict.reasons)
    assert "field of view" not in " ".join(result.verdict.reasons)
    assert image.TransformPhysicalPointToIndex(result.verdict.places[0].position)[0] == 56
    assert not get_array(result.labels)[..., 55:58].any()
    for slices in (np.s_[:55], np.s_[58:]):
        for pair in (FEMUR, TIBIA):
            assert compute_label_dice(result.labels[slices], sample_result.labels[slices], pair.bone.label) > 0.95, (
                slices,
                pair.key,
            )
    result.save(tmp_path / "labels.nii.gz")
    metadata = SegmentationMetadata.from_json(read_image(tmp_path / "labels.nii.gz").GetMetaData(METADATA_KEY))
    assert metadata.acquisition.gaps_contain_points([result.verdict.places[0].position])[0]


def test_upsampled_scan_reports_acquired_slice_spacing(sample_scan):
    result = KneeSegLib.segment(sitk.Expand(sitk.BinShrink(sample_scan, (4, 1, 1)), (4, 1, 1)))
    assert result.facts()["slice_spacing_mm"] == pytest.approx(4.8, rel=0.05)
    assert result.metadata.slice_spacing == result.facts()["slice_spacing_mm"]
    assert "interpolated from slices" in result.notes[0]


@pytest.fixture(scope="module")
def lesion_predictions():
    """The predicted labels inside a simulated cartilage defect and inside a simulated osteophyte."""

    def add_lesions(grid, bone, bone_and_cartilage):
        points = grid.get_points() - [0, 0, sample_phantom(1).flexion_center[2]]
        surface_points = points[(np.abs(bone) < 0.3) & (bone - bone_and_cartilage > 1)]
        defect_center = surface_points[np.argmin(surface_points[:, 0] + 0.3 * np.abs(surface_points[:, 2] + 20))]
        osteophyte_center = surface_points[surface_points[:, 2].argmax()] + [0, 0, 1.5]
        osteophyte = np.linalg.norm(points - osteophyte_center, axis=-1) - 4
        denuded = np.where(np.linalg.norm(points - defect_center, axis=-1) < 5, bone, bone_and_cartilage)
        return np.minimum(bone, osteophyte), np.minimum(denuded, osteophyte)

    options = {"size_mm": (90, 110, 104), "spacing_mm": 0.65}
    scan, labels = simulate_case(1, edit_femur=add_lesions, **options)
    healthy, diseased = get_array(simulate_case(1, **options)[1]), get_array(labels)
    prediction = get_array(KneeSegLib.segment(scan).labels)
    # The defect's outer millimeter is blurred by the scan.
    is_defect = (healthy == FEMUR.cartilage.label) & (diseased == 0)
    is_defect &= ndimage.distance_transform_edt(diseased != FEMUR.cartilage.label, 0.65) > 1
    return {
        "defect": prediction[is_defect],
        "osteophyte": prediction[(healthy != FEMUR.bone.label) & (diseased == FEMUR.bone.label)],
    }


def test_shape_prior_keeps_osteophyte(lesion_predictions):
    assert np.mean(lesion_predictions["osteophyte"] == FEMUR.bone.label) > 0.5


def test_shape_prior_does_not_fill_cartilage_defect(lesion_predictions):
    assert np.mean(lesion_predictions["defect"] == FEMUR.cartilage.label) < 0.33


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--mu", "5"], "no setting"), (["--method", "deformation-model", "--sigma", "0"], "from 5 to 200")],
)
def test_invalid_setting_exits_2(run_kneeseg, tmp_path, options, cause):
    status, output = run_kneeseg("segment", SAMPLE_LABELS, "-o", tmp_path / "a.nrrd", *options)
    assert status == 2
    assert cause in output


@require_shared_data
def test_real_thick_slice_scan_side_and_dice():
    result = KneeSegLib.segment(DATA / "scans" / "fatsat-thick-sagittal.nii.gz")
    reference = sitk.ReadImage(DATA / "scans" / "fatsat-thick-sagittal-labels.nii.gz")
    assert result.side == "left"
    assert min(compute_label_dice(result.labels, reference, pair.bone.label) for pair in (FEMUR, TIBIA)) > 0.94
    assert min(compute_label_dice(result.labels, reference, pair.cartilage.label) for pair in BONE_PAIRS) > 0.66
