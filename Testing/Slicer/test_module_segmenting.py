"""Segmenting, workers and dependencies, driven through the unmodified module in the test host."""

import os
import platform
import sys
import tempfile
import types

import numpy as np
import pytest
import SimpleITK as sitk
from driver import (
    click_and_wait,
    count_surface_pixels,
    erase_voxels,
    host,
    logic,
    panel,
    read_table,
    select_quickest_method,
    slicer,
    ui,
    wait_until_idle,
    widget,
)
from fixtures.dicom_datasets import create_dicom_slices, save_dicom
from fixtures.image_operations import compute_label_dice, get_array, permute_and_flip
from helpers import DATA, require_shared_data

import KneeSegLib
from KneeSegLib.core.errors import InputError, KneeSegError
from KneeSegLib.io.images import write_image
from KneeSegModule import dependencies
from KneeSegModule.scene.images import addVolume
from KneeSegModule.scene.results import findResults
from KneeSegModule.scene.segments import exportSegments

pytestmark = pytest.mark.usefixtures("clean_scene")


def load_volume(path, name="knee"):
    return slicer.modules.volumes.logic().AddArchetypeVolume(str(path), name, 0)


@require_shared_data
def test_labels_equal_library_labels_for_real_left_handed_oblique_scan(tmp_path):
    image = permute_and_flip(sitk.ReadImage(DATA / "scans" / "fatsat-thick-sagittal.nii.gz"), (1, 0, 2), (0, 0, 0))
    assert np.linalg.det(np.reshape(image.GetDirection(), (3, 3))) < 0
    assert not ui.segmentButton.enabled
    write_image(image, tmp_path / "knee.nrrd")
    load_volume(tmp_path / "knee.nrrd")
    ui.segmentButton.click()
    host.wait_until(lambda: 0 < ui.segmentProgress.value < 100)
    assert ui.segmentButton.text == "Cancel"
    wait_until_idle()
    expected = KneeSegLib.segment(image).labels
    labels = sitk.Resample(panel.result.getLabels(), expected, sitk.Transform(), sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(get_array(labels), get_array(expected))
    assert "Left knee. Slices 4.5 mm apart." in ui.verdictText.text
    assert "Femur~SCT^7771000^Left" in panel.result.node.GetSegmentation().GetSegment("femur").GetTerminology()
    assert count_surface_pixels() > 3000


@pytest.mark.parametrize(
    "end_job",
    [lambda: ui.segmentButton.click(), lambda: slicer.mrmlScene.Clear(), lambda: logic.jobs.cancelJobs()],
    ids=["cancel", "close", "quit"],
)
def test_cancelled_worker_is_terminated(small_case, end_job):
    addVolume(small_case[0], "knee")
    ui.segmentButton.click()
    host.wait_until(lambda: ui.segmentProgress.value > 0)
    process_id = panel.segment.status.job.worker.process.processId()
    end_job()
    assert (ui.segmentMessage.text, ui.segmentButton.text, panel.result) == ("Cancelled.", "Segment", None)
    assert not os.path.exists(f"/proc/{process_id}")


def test_prepared_worker_runs_consecutive_jobs_until_idle_timeout(result):
    widget.enter()
    empty_volume = addVolume(sitk.Image(50, 50, 50, sitk.sitkInt16), "empty")
    empty_volume.SetSpacing(3, 3, 3)
    failing_job = logic.segment(empty_volume)
    process_id = failing_job.worker.process.processId()
    with pytest.raises(KneeSegError, match="empty"):
        failing_job.wait()
    job = logic.signOff(result, "AB")
    assert job.wait().getSignOff().reader == "AB"
    assert job.worker.process.processId() == process_id
    logic.jobs.idleTimer.start(0)
    host.wait_until(lambda: not os.path.exists(f"/proc/{process_id}"))
    assert logic.signOff(result, "CD").wait().getSignOff().reader == "CD"


def test_concurrent_jobs_leave_one_worker(result):
    jobs = [logic.signOff(result, reader) for reader in ("AB", "CD")]
    process_ids = {job.worker.process.processId() for job in jobs}
    assert len(process_ids) == 2
    for job in jobs:
        job.wait()
    host.wait_until(lambda: sum(os.path.exists(f"/proc/{process_id}") for process_id in process_ids) == 1)


def test_bones_are_previewed_until_job_ends(small_case):
    volume = addVolume(small_case[0], "knee")
    ui.segmentButton.click()
    host.wait_until(lambda: slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
    (preview,) = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    assert (preview.GetSaveWithScene(), panel.result, ui.segmentButton.text) == (False, None, "Cancel")
    assert compute_label_dice(exportSegments(preview, volume), small_case[1], 1) > 0.9
    ui.segmentButton.click()
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


def test_rejected_input_gives_message_without_traceback(small_case):
    addVolume(small_case[0] * 0, "empty")
    click_and_wait(ui.segmentButton)
    assert "empty" in ui.segmentMessage.text
    assert "Traceback" not in panel.segment.status.job.log


def test_killed_worker_gives_message(small_case):
    addVolume(small_case[0], "knee")
    ui.segmentButton.click()
    host.wait_until(lambda: panel.segment.status.job.worker.process.processId())
    os.kill(panel.segment.status.job.worker.process.processId(), 9)
    wait_until_idle()
    assert "stopped unexpectedly" in ui.segmentMessage.text


def test_missing_launcher_gives_message_and_log(small_case, monkeypatch):
    addVolume(small_case[0], "knee")
    logic.jobs.cancelJobs()
    monkeypatch.setenv("PATH", "")
    click_and_wait(ui.segmentButton)
    assert "could not be started" in ui.segmentMessage.text
    assert ui.logSection.visible


def test_job_whose_result_cannot_be_collected_fails_with_log(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    job = logic.jobs.createCommandJob().startCommand(["--version"], lambda: {}["missing"])
    with pytest.raises(KneeSegError, match=r"unexpected error \(KeyError"):
        job.wait()
    assert "Traceback" in job.log


def test_failed_knee_opens_only_on_request_as_draft(small_case):
    shrunken_scan = sitk.Image(small_case[0])
    shrunken_scan.SetSpacing([0.72] * 3)
    addVolume(shrunken_scan, "knee")
    click_and_wait(ui.segmentButton)
    assert "No trustworthy" in ui.segmentMessage.text
    assert panel.result is None
    click_and_wait(ui.draftButton)
    assert "DRAFT" in ui.verdictTitle.text
    assert "DRAFT" in panel.result.node.GetName()
    assert not ui.draftButton.visible


def test_second_run_replaces_untouched_result_and_keeps_edited_one(result):
    volume, hierarchy = result.volume, slicer.mrmlScene.GetSubjectHierarchyNode()
    study_item = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "study")
    hierarchy.CreateItem(study_item, volume)
    select_quickest_method()
    click_and_wait(ui.segmentButton)
    (second_result,) = findResults(volume)
    assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(second_result.node)) == study_item
    assert second_result.facts["settings"]["local"] is False
    assert len(slicer.util.getNodesByClass("vtkMRMLTextNode")) == 2
    erase_voxels(second_result, "femur", np.s_[150:])
    for key, box in panel.options.structureBoxes.items():
        box.checked = key in ("femur", "tibia")
    click_and_wait(ui.segmentButton)
    assert [item.isEdited() for item in findResults(volume)] == [True, False]
    assert set(np.unique(get_array(panel.result.getLabels()))) == {0, 1, 3}
    assert panel.structures.verdictLabels["patella"].text == "not segmented"


def create_transform(is_warped):
    import vtk

    transform = vtk.vtkTransform()
    transform.Translate(30, -12, 8)
    if is_warped:
        transform, source, target = vtk.vtkThinPlateSplineTransform(), vtk.vtkPoints(), vtk.vtkPoints()
        for point in np.array([*np.ndindex(2, 2, 2), (0.5, 0.5, 0.5)]) * 300 - 150:
            source.InsertNextPoint(point)
            target.InsertNextPoint(point + [30 - 0.6 * point.any(), -12, 8])
        transform.SetSourceLandmarks(source)
        transform.SetTargetLandmarks(target)
        transform.SetBasisToR()
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(transform)
    return node


@pytest.mark.parametrize("is_warped", [False, True])
def test_result_follows_transform_and_compares_with_untransformed_reference(small_case, is_warped):
    transform, volume = create_transform(is_warped), addVolume(small_case[0], "knee")
    volume.SetAndObserveTransformNodeID(transform.GetID())
    reference = sitk.Image(small_case[1])
    reference.SetOrigin(np.add(reference.GetOrigin(), (-30, 12, 8)).tolist())
    select_quickest_method()
    click_and_wait(ui.segmentButton)
    ui.referenceSelector.setCurrentNode(addVolume(reference, "reference", "vtkMRMLLabelMapVolumeNode"))
    wait_until_idle()
    assert panel.result.node.GetParentTransformNode() is transform
    assert float(read_table(ui.scoreTable)["Femur"][0]) > 0.93
    assert not panel.result.isEdited()


def test_series_of_same_study_are_checked_by_default(small_case, tmp_path):
    for number, description in ((7, "SAG PD"), (3, "<b>T1</b>")):
        slices = create_dicom_slices(small_case[0][:, :, :9], SeriesNumber=number, SeriesDescription=description)
        volume = load_volume(save_dicom(slices, tmp_path / str(number), shuffled=False) / "IM0")
    addVolume(small_case[0], "unrelated")
    ui.scanSelector.setCurrentNode(volume)
    wait_until_idle()
    items = [ui.seriesList.item(index) for index in range(ui.seriesList.count)]
    assert ui.seriesLabel.text == 'Series 3, "<b>T1</b>": axial, slices 1.2 mm apart'
    assert {item.text(): bool(item.checkState()) for item in items} == {
        'Series 7, "SAG PD": axial, slices 1.2 mm apart': True,
        "unrelated": False,
    }


def test_fused_result_is_isotropic_and_each_view_shows_its_series(sample_scan, sample_labels):
    sagittal = addVolume(sitk.BinShrink(sample_scan, (3, 1, 1)), "sagittal")
    coronal = addVolume(sitk.BinShrink(sample_scan, (1, 6, 1)), "coronal")
    wait_until_idle()
    ui.seriesList.item(0).setCheckState(host.qt.Qt.Checked)
    click_and_wait(ui.segmentButton)
    backgrounds = [host.SLICES[name].logic.GetBackgroundLayer().GetVolumeNode() for name in ("Yellow", "Green")]
    labels = panel.result.getLabels()
    assert backgrounds == [sagittal, coronal]
    assert "2 series fused" in ui.verdictText.text
    assert labels.GetSpacing() == pytest.approx((0.5, 0.5, 0.5))
    resampled = sitk.Resample(labels, sample_labels, sitk.Transform(), sitk.sitkNearestNeighbor)
    assert compute_label_dice(resampled, sample_labels, 1) > 0.95


@pytest.fixture
def installed_versions(monkeypatch):
    """Versions that replace the installed ones. None is a missing package."""
    versions, get_version = {}, dependencies.getInstalledVersion
    monkeypatch.setattr(dependencies, "getInstalledVersion", lambda name: versions.get(name, get_version(name)))
    dependencies.ensurePackages.cache_clear()
    yield versions
    dependencies.ensurePackages.cache_clear()


def test_downgraded_numpy_is_reported_with_remedy(small_case, installed_versions):
    installed_versions["numpy"] = "1.26.4"
    addVolume(small_case[0], "knee")
    click_and_wait(ui.segmentButton)
    assert "numpy 1.26.4" in ui.segmentMessage.text
    assert 'pip_install("numpy>=2.2")' in ui.segmentMessage.text


def test_first_use_installs_only_onnxruntime_and_training_installs_rest(small_case, installed_versions, monkeypatch):
    installed_versions.update(dict.fromkeys(("onnxruntime", "onnx", "scikit-learn", "jinja2")))
    requests = []

    def decline_installation(requirements, requester):
        requests.append({requirement.name for requirement in requirements})
        raise RuntimeError("declined")

    packaging = types.SimpleNamespace(pip_ensure=decline_installation)
    monkeypatch.setattr(slicer, "packaging", packaging, raising=False)
    with pytest.raises(InputError, match="accept their installation"):
        logic.segment(addVolume(small_case[0], "knee"))
    with pytest.raises(InputError):
        logic.train("scans", "model.zip", "random-forest")
    assert requests == [{"onnxruntime"}, {"onnxruntime", "onnx", "scikit-learn", "jinja2"}]


def test_slicer_without_packaging_module_is_told_to_update(small_case, installed_versions):
    installed_versions["onnxruntime"] = None
    assert "slicer.packaging" not in sys.modules
    with pytest.raises(InputError, match="5.12 or later"):
        logic.segment(addVolume(small_case[0], "knee"))


def test_old_pytorch_is_rejected_before_training(installed_versions):
    installed_versions["torch"] = "2.2.2"
    with pytest.raises(InputError, match="torch 2.2.2"):
        logic.train("scans", "model.zip")


def test_intel_macos_explains_at_once_why_auto_cannot_be_trained(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    ui.trainMethodBox.currentIndex = 2
    assert ui.trainLimitationLabel.text == ""
    ui.trainMethodBox.currentIndex = 0
    assert "Intel build for macOS" in ui.trainLimitationLabel.text
    with pytest.raises(InputError, match="Intel build for macOS"):
        logic.train("scans", "model.zip")


@pytest.mark.parametrize(
    "use_pyqt_idiom",
    [
        lambda: ui.segmentButton.text(),
        lambda: setattr(ui.segmentButton, "tooltip", ""),
        lambda: ui.scanSelector.currentText,
        lambda: ui.checkSection.setCollapsed(True),
        lambda: ui.scanSelector.connect("currentNodeChanged(vtkMRMLNode)", print),
    ],
)
def test_host_rejects_pyqt_idioms(use_pyqt_idiom):
    with pytest.raises((AttributeError, TypeError)):
        use_pyqt_idiom()
