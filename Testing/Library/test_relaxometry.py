"""Reading echoes, registering bones, and relaxometry of a simulated knee."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from fixtures import decays
from fixtures.dicom_datasets import create_dicom_slices, save_dicom
from fixtures.image_operations import compute_label_dice

from KneeSegLib.core.constants import SAMPLE_LABELS, SAMPLE_SCAN
from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import BONE_PAIRS, TIBIA
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.io.echoes import get_times, read_echoes
from KneeSegLib.io.label_maps import read_labels
from KneeSegLib.morphometry.nomenclature import PLATES
from KneeSegLib.morphometry.region_labels import BONE_BY_REGION_LABEL, REGION_LABELS
from KneeSegLib.pipeline.relaxometry import relaxometry
from KneeSegLib.registration.image_registration import register_bones
from KneeSegLib.relaxation.protocol import resolve_protocol
from KneeSegLib.relaxation.slice_interpolation import interpolate_thick_slices

SCANNER_OFFSET = Affine(np.eye(3), np.array([60.0, -90.0, 120.0]))


@pytest.fixture(scope="module")
def knee_labels():
    return read_labels(SAMPLE_LABELS)


def create_small_echo(time_ms):
    image = sitk.GetImageFromArray(np.random.default_rng(0).uniform(500, 1000, (20, 24, 24)) * np.exp(-time_ms / 40))
    image.SetSpacing((6, 6, 4))
    return image


def save_echo(directory, time_ms, series_number=1, **attributes):
    attributes = {"EchoTime": time_ms, "SeriesInstanceUID": f"1.2.{series_number}", **attributes}
    save_dicom(create_dicom_slices(create_small_echo(time_ms), SeriesNumber=series_number, **attributes), directory)


@pytest.mark.parametrize("series_numbers", [(1, 1, 1), (3, 2, 1)])
def test_dicom_echoes_are_sorted_by_time(tmp_path, series_numbers):
    for time_ms, series_number in zip((10, 20, 30), series_numbers, strict=True):
        save_echo(tmp_path, time_ms, series_number)
    save_echo(tmp_path, 5, 9, RepetitionTime=15)
    protocol = resolve_protocol(read_echoes(tmp_path), None, None, None)
    means = np.array([sitk.GetArrayFromImage(echo.source.image).mean() for echo in protocol.echoes])
    assert protocol.times_ms == [10, 20, 30]
    assert means / means[0] == pytest.approx(np.exp(-np.array([0, 10, 20]) / 40), abs=0.002)
    assert protocol.stimulated_echoes


def test_two_multi_echo_series_need_a_choice(tmp_path):
    for time_ms, series_number in ((10, 1), (20, 1), (4, 2), (8, 2), (12, 2)):
        save_echo(tmp_path, time_ms, series_number, ScanningSequence="GR")
    with pytest.raises(InputError, match="2 sets of echoes"):
        read_echoes(tmp_path)
    assert resolve_protocol(read_echoes(tmp_path, series=2), None, None, None).quantity == "T2*"
    with pytest.raises(InputError, match="DESS"):
        resolve_protocol(read_echoes(tmp_path, series=1), None, None, None)


def test_spin_lock_series_take_given_times(tmp_path):
    for series_number in (1, 2, 3):
        save_echo(tmp_path, 3, series_number)
    assert get_times(read_echoes(tmp_path, [0, 20, 60])) == [0, 20, 60]


@pytest.mark.parametrize(
    ("times", "message"), [(None, "`times`"), ([10, 20], "each of the 3"), ([0.01, 0.02, 0.03], "milliseconds")]
)
def test_4d_file_needs_plausible_times(tmp_path, times, message):
    sitk.WriteImage(sitk.JoinSeries([create_small_echo(time_ms) for time_ms in (10, 20, 30)]), tmp_path / "scan.nii")
    with pytest.raises(InputError, match=message):
        get_times(read_echoes(tmp_path / "scan.nii", times))


def test_registration_follows_each_bone_across_contrasts(knee_labels):
    scan = sitk.ReadImage(SAMPLE_SCAN, sitk.sitkFloat32)
    motion = decays.create_motion(scan, [3, -3, 2], [3, 2, -3])
    tibia_motion = decays.create_motion(scan, [0, 2, -1], [2, 0, 0]) @ motion
    is_tibia = (knee_labels == TIBIA.bone.label) | (knee_labels == TIBIA.cartilage.label)
    is_tibia = sitk.BinaryDilate(decays.move_content(is_tibia, tibia_motion, sitk.sitkNearestNeighbor), (2, 4, 4))
    arrays = [sitk.GetArrayFromImage(decays.move_content(scan, transform)) for transform in (tibia_motion, motion)]
    values = np.where(sitk.GetArrayFromImage(is_tibia), *arrays)
    # A contrast that is not monotonic in the scan's: cartilage is dark, and both marrow and fluid are bright.
    cartilage_level = np.median(
        sitk.GetArrayFromImage(scan)[sitk.GetArrayFromImage(knee_labels) == TIBIA.cartilage.label]
    )
    moving = sitk.BinShrink(decays.copy_grid(np.abs(values - cartilage_level), scan), (1, 6, 1))
    registrations = register_bones(knee_labels, decays.move_header(moving, SCANNER_OFFSET), scan)
    for pair in BONE_PAIRS:
        expected, result = SCANNER_OFFSET @ (tibia_motion if pair == TIBIA else motion), registrations[pair.key]
        assert result.is_fitted
        assert decays.compute_surface_error(knee_labels, pair.cartilage.label, result.transform, expected) < 0.5


def test_registration_to_noise_is_not_fitted(knee_labels):
    registrations = register_bones(knee_labels, create_small_echo(0))
    assert not any(result.is_fitted for result in registrations.values())


def test_relaxometry_registers_labels_and_separate_volumes(knee_labels):
    times = np.array([0, 20, 50.0])
    echoes = decays.simulate_knee_echoes(knee_labels, lambda time_ms: np.exp(-times / time_ms))
    echoes[2] = decays.move_header(echoes[2], decays.create_motion(knee_labels, [1, 3, -2], [2, 0, 2]))
    echoes = [decays.add_image_noise(echo, 20, seed) for seed, echo in enumerate(echoes)]
    labels = decays.move_header(knee_labels, SCANNER_OFFSET)
    result = json.loads(json.dumps(relaxometry(echoes, labels=labels, times=times, quantity="T1rho").to_dict()))
    for region, bone_key in (("cMF", "femur"), ("TrF", "femur"), ("cLT", "tibia"), ("P", "patella")):
        layers = result["regions"][region]
        assert layers["deep"]["mean_ms"] == pytest.approx(decays.TRUE_TIMES_MS[bone_key], abs=2)
        assert layers["whole"]["mean_ms"] == pytest.approx(decays.TRUE_TIMES_MS[bone_key], abs=2)
        assert layers["deep"]["voxels"] + layers["superficial"]["voxels"] == layers["whole"]["voxels"]


def test_slice_interpolation_recovers_slanted_cartilage():
    indices = np.indices((8, 60, 50))
    height = indices[1] * 0.5 - indices[2] * 0.6 * 0.7
    fine = sitk.GetImageFromArray(np.select([height < 3, height < 5], [TIBIA.bone.label, TIBIA.cartilage.label]))
    fine = sitk.Cast(fine, sitk.sitkUInt8)
    fine.SetSpacing((0.6, 0.5, 0.5))
    interpolated = sitk.Resample(interpolate_thick_slices(fine[2::5]), fine, sitk.Transform(), sitk.sitkNearestNeighbor)
    assert compute_label_dice(interpolated, fine, TIBIA.cartilage.label) > 0.85


def test_command_is_within_2_ms_on_thick_slices_beside_fluid(knee_labels, run_kneeseg, tmp_path):
    echoes = decays.simulate_knee_echoes(knee_labels, lambda time_ms: decays.simulate_echo_train(time_ms, 10, 7, 150))
    echoes = [
        decays.add_image_noise(decays.acquire_thick_slices(echo, 3), 30, seed) for seed, echo in enumerate(echoes)
    ]
    sitk.WriteImage(sitk.JoinSeries(echoes), tmp_path / "scan.nii")
    thick_labels = sitk.Resample(knee_labels, echoes[0], sitk.Transform(), sitk.sitkNearestNeighbor)
    sitk.WriteImage(thick_labels, tmp_path / "labels.nrrd")
    names = {"-o": "t2.nii.gz", "--labels": "labels.nrrd", "--json": "t2.json", "--report": "t2.html"}
    names |= {"--quality": "quality.nrrd", "--regions": "regions.seg.nrrd"}
    flags = [item for flag, name in names.items() for item in (flag, tmp_path / name)]
    status, _ = run_kneeseg("relaxometry", tmp_path / "scan.nii", "--times", "10,20,30,40,50,60,70", *flags)
    regions = json.loads((tmp_path / "t2.json").read_text(encoding="utf-8"))["regions"]
    assert status == 0
    for plate in PLATES:
        expected = decays.TRUE_TIMES_MS[BONE_BY_REGION_LABEL[REGION_LABELS[plate]["whole"][0]]]
        assert regions[plate]["whole"]["mean_ms"] == pytest.approx(expected, abs=2)
    assert sitk.ReadImage(tmp_path / "t2.nii.gz").GetSize() == echoes[0].GetSize()
    assert b"_Name:=ccMF deep" in (tmp_path / "regions.seg.nrrd").read_bytes()
    assert (tmp_path / "t2.html").read_text(encoding="utf-8").count("<img") == 3 + 9


def test_measure_writes_regions_on_grid_of_labels(knee_labels, run_kneeseg, tmp_path):
    assert run_kneeseg("measure", SAMPLE_LABELS, "--regions", tmp_path / "regions.nii.gz")[0] == 0
    is_cartilage = np.isin(sitk.GetArrayViewFromImage(knee_labels), [pair.cartilage.label for pair in BONE_PAIRS])
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "regions.nii.gz")) > 100, is_cartilage)
