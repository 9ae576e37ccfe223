"""Whole batches, on simulated knees."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import SimpleITK as sitk
from fixtures.batches import list_files_containing, read_results, read_table, write_list
from fixtures.dicom_datasets import create_dicom_slices, save_dicom
from fixtures.image_operations import copy_geometry, get_array, mirror_image
from fixtures.phantoms import simulate_case
from helpers import require_module

import KneeSegLib
from KneeSegLib.core.constants import SAMPLE_LABELS
from KneeSegLib.io.images import write_image
from KneeSegLib.morphometry.nomenclature import PLATES

FAST_OPTIONS = {
    "method": "deformation-model",
    "settings": KneeSegLib.settings_for("deformation-model", local=False),
    "labels_only": True,
}
FAST_FLAGS = ("--method", "deformation-model", "--no-local", "--labels-only")


@pytest.fixture(scope="module")
def small_scan():
    return sitk.Cast(simulate_case(1, size_mm=(100, 112, 104))[0] * 300, sitk.sitkInt16)


@pytest.fixture(scope="module")
def thinned_labels(sample_labels):
    """The sample's labels without the superior layer of tibial cartilage, which is one voxel thick."""
    labels = sitk.DICOMOrient(sample_labels, "LPS")
    values = get_array(labels)
    is_top_layer = (values == 4) & (np.roll(values, -1, axis=0) != 4)
    return copy_geometry(labels, np.where(is_top_layer, np.uint8(0), values))


@pytest.fixture(scope="module")
def cohort_directory(sample_labels, thinned_labels, tmp_path_factory):
    """Three independently simulated visits of one knee under one file name, and two inputs that are not scans."""
    directory = tmp_path_factory.mktemp("cohort")
    for seed, labels in enumerate((sample_labels, sample_labels, thinned_labels)):
        write_image(KneeSegLib.simulate(labels, seed=seed).scan, directory / "Secret" / str(seed) / "knee.nrrd")
    (directory / "Secret" / "Secret.nii").write_text("not an image")
    (directory / "Secret" / "cd").mkdir()
    (directory / "Secret" / "cd" / "DICOMDIR").touch()
    list_path = write_list(
        directory,
        "Path;Subject;Visit",
        "Secret/1/knee.nrrd;Secret;2026-02-01",
        "Secret/0/knee.nrrd;secret;2025-11-30",
        "Secret/2/knee.nrrd;Secret;2026-10-01",
        "Secret/Secret.nii;;",
        "Secret/cd/DICOMDIR;;",
    )
    KneeSegLib.batch(list_path, directory / "batch")
    return directory


def test_every_input_has_a_row(cohort_directory):
    rows = read_results(cohort_directory / "batch")
    assert [(row["subject"], row["visit"]) for row in rows.values()] == [
        *[("S0001", visit) for visit in "213"],
        *[("", "")] * 2,
    ]
    assert 1 < float(rows["K0002"]["MT.ThCtAB (mm)"]) < 3
    assert rows["K0004"]["verdict"] == "error"
    assert "cannot be read" in rows["K0004"]["remarks"]


def test_only_paths_table_contains_names(cohort_directory):
    assert list_files_containing(cohort_directory / "batch", "Secret") == ["paths.csv"]


def test_index_lists_errors_first_and_links_reports(cohort_directory):
    index = (cohort_directory / "batch" / "index.html").read_text(encoding="utf-8")
    assert index.index("K0004") < index.index("K0001")
    assert 'src="cases/K0001/thumbnail.jpg"' in index


def test_change_is_small_for_rescan_and_follows_cartilage_loss(cohort_directory, sample_labels, thinned_labels):
    rescan, thinned = read_table(cohort_directory / "batch" / "change.csv")
    baseline = KneeSegLib.measure(sample_labels)
    follow_up = KneeSegLib.measure(thinned_labels, regions_of=baseline)
    expected_change = np.mean(
        [follow_up.regions[key]["ThCtAB"] - baseline.regions[key]["ThCtAB"] for key in ("MT", "LT")]
    )
    assert expected_change < -0.4
    assert [(row["first case"], row["later case"]) for row in (rescan, thinned)] == [
        ("K0002", "K0001"),
        ("K0002", "K0003"),
    ]
    # Means over plates, because a film of fluid can add 0.35 mm to a single one.
    assert np.mean([abs(float(rescan[f"{key}.ThCtAB change (mm)"])) for key in PLATES]) < 0.15
    tibial_change = np.mean([float(thinned[f"{key}.ThCtAB change (mm)"]) for key in ("MT", "LT")])
    assert tibial_change == pytest.approx(expected_change, rel=0.5)


def test_visits_are_segmented_together(cohort_directory):
    assert {row["sdc_basis"] for row in read_table(cohort_directory / "batch" / "change-long.csv")} == {"joint"}
    assert "data:image" in (cohort_directory / "batch/cases/K0003/change.html").read_text(encoding="utf-8")


def test_second_run_repeats_only_failed_cases(cohort_directory, tmp_path):
    output_directory = shutil.copytree(cohort_directory / "batch", tmp_path / "batch")
    result = KneeSegLib.batch(cohort_directory / "list.csv", output_directory)
    assert result.segmented == result.failed == ["K0004", "K0005"]


def test_interrupted_case_is_segmented_again(small_scan, tmp_path):
    write_image(small_scan, tmp_path / "scans" / "knee.nrrd")
    arguments = tmp_path / "scans", tmp_path / "scans" / "batch"
    KneeSegLib.batch(*arguments, **FAST_OPTIONS)
    assert KneeSegLib.batch(*arguments, **FAST_OPTIONS).segmented == []
    case_path = tmp_path / "scans" / "batch" / "cases" / "K0001"
    (case_path / "state.json").unlink()  # A worker that is killed leaves labels without a state.
    assert KneeSegLib.batch(*arguments, **FAST_OPTIONS).segmented == ["K0001"]
    assert [path.name for path in case_path.glob("*.nrrd")] == ["labels.seg.nrrd"]


def test_directory_of_other_files_is_rejected_as_output(tmp_path):
    with pytest.raises(KneeSegLib.InputError, match="holds other files"):
        KneeSegLib.batch(write_list(tmp_path, "path", "knee.nii"), tmp_path)


@require_module("distributed")
def test_worker_is_reused_until_job_fails(tmp_path, monkeypatch):
    names = [f"{index}.seg.nrrd" for index in range(4)]
    for name in names:
        shutil.copy(SAMPLE_LABELS, tmp_path / name)
    (tmp_path / names[2]).write_text("not an image")
    processes, start_process = [], subprocess.Popen

    def record_process(*arguments, **options):
        processes.append(start_process(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record_process)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    result = KneeSegLib.batch(write_list(tmp_path, "labels", *names), tmp_path / "batch", labels_only=True)
    assert result.failed == ["K0003"]
    assert [process.poll() is not None for process in processes if "KneeSegLib.cohort.worker" in process.args] == [
        True
    ] * 2


def test_cluster_finishes_batch_when_worker_is_killed(small_scan, tmp_path):
    import psutil
    from distributed import LocalCluster

    save_dicom(create_dicom_slices(small_scan), tmp_path / "scans" / "study")
    for index, image in enumerate((small_scan, mirror_image(small_scan))):
        write_image(image, tmp_path / "scans" / f"{index}.nrrd")
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        worker_command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        worker_command += ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen(worker_command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=60)
            batch_command = [sys.executable, "-m", "KneeSegLib", "batch", tmp_path / "scans", "-o", tmp_path / "batch"]
            batch_process = subprocess.Popen([*batch_command, *FAST_FLAGS, "--scheduler", address])
            while not (job_processes := psutil.Process(workers[0].pid).children()):
                assert batch_process.poll() is None
                time.sleep(0.05)
            workers[0].kill()
            assert batch_process.wait(180) == 0
            assert not any(process.is_running() and process.status() != "zombie" for process in job_processes)
        finally:
            for worker in workers:
                worker.kill()
    assert [row["side"] for row in read_results(tmp_path / "batch").values()] == ["right", "left", "right"]
