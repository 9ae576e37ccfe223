"""Seconds and gigabytes of every command, of the Python API, and of the module's actions. Run it on an idle machine."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import SimpleITK as sitk
from common import DATA, WORK, get_dess_pair, list_first_visits, list_label_paths, main, show, time_kneeseg

import KneeSegLib
from KneeSegLib.core.constants import METHODS, SAMPLE_LABELS, SAMPLE_SCAN
from KneeSegLib.io.images import write_image

LARGE, LARGE_LABELS = get_dess_pair(list_label_paths("test")[5])
CLINICAL, OUT = DATA / "scans" / "multi-echo-dicom", WORK / "out"


def get_huge_pair():
    """LARGE and its labels with 12 times the voxels."""
    paths = WORK / "huge.nii.gz", WORK / "huge-labels.nii.gz"
    for source, path, order in zip(
        (LARGE, LARGE_LABELS), paths, (sitk.sitkLinear, sitk.sitkNearestNeighbor), strict=True
    ):
        if not path.exists():
            write_image(sitk.Expand(sitk.ReadImage(source), [3, 2, 2], order), path)
    return paths


def time_commands():
    """Whole processes from a cold start, on 384 x 384 x 160 voxels unless it says otherwise."""
    shutil.rmtree(OUT, ignore_errors=True)
    huge, huge_labels = get_huge_pair()
    labels = OUT / "labels.nii.gz"
    runs = {"--help": ["--help"]} | {f"segment, {m}": ["segment", LARGE, "-o", labels, "--method", m] for m in METHODS}
    runs |= {
        "segment, 24 DICOM slices": ["segment", CLINICAL, "-o", OUT / "a.seg.nrrd"],
        "segment, 24 DICOM slices to .dcm": ["segment", CLINICAL, "-o", OUT / "a.dcm"],
        "segment, 400 x 440 x 286": ["segment", DATA / "scans" / "lowfield-axial.nii.gz", "-o", OUT / "b.nii.gz"],
        "segment, sample": ["segment", SAMPLE_SCAN, "-o", OUT / "sample.nrrd"],
        "segment, 12 times the voxels": ["segment", huge, "-o", OUT / "c.nrrd"],
        "segment with report and surfaces": [
            "segment",
            LARGE,
            "-o",
            labels,
            "--report",
            OUT / "a.html",
            "--surfaces",
            OUT,
        ],
        "evaluate": ["evaluate", labels, LARGE_LABELS],
        "evaluate, sample": ["evaluate", SAMPLE_LABELS, SAMPLE_LABELS],
        "evaluate, 12 times the voxels": ["evaluate", huge_labels, huge_labels],
        "measure, 12 times the voxels": ["measure", huge_labels],
        "measure": ["measure", labels],
        "measure, sample": ["measure", SAMPLE_LABELS],
        "export --all": ["export", labels, "--scan", LARGE, "--all", OUT / "all"],
        "simulate": ["simulate", LARGE_LABELS, "-o", OUT / "simulated.nrrd"],
        "demo": ["demo", "-o", OUT / "demo"],
    }
    for name, arguments in runs.items():
        show(name, *time_kneeseg(*arguments), digits=2)


def time_call(name, action):
    start = time.perf_counter()
    result = action()
    show(name, time.perf_counter() - start, digits=1)
    return result


def time_python():
    """Calls in a process that has the model loaded, on images in memory."""
    KneeSegLib.segment(SAMPLE_SCAN)
    for name, scan, labels in (("large", LARGE, LARGE_LABELS), ("sample", SAMPLE_SCAN, SAMPLE_LABELS)):
        image, reference = sitk.ReadImage(scan), sitk.ReadImage(labels)
        result = time_call(f"segment, {name}", lambda image=image: KneeSegLib.segment(image))
        time_call(f"surfaces, {name}", result.surfaces)
        time_call(f"measure, {name}", lambda result=result: KneeSegLib.measure(result.labels))
        time_call(
            f"evaluate, {name}",
            lambda result=result, reference=reference: KneeSegLib.evaluate(result.labels, reference),
        )


def link_cohort(count):
    directory, files = WORK / f"cohort-{count}", list_first_visits("test")
    directory.mkdir(exist_ok=True)
    for number in range(count):
        if not (link := directory / f"{number}.nii.gz").exists():
            link.symlink_to(get_dess_pair(files[number % len(files)])[0])
    shutil.rmtree(WORK / f"batch-{count}", ignore_errors=True)
    return directory, "-o", WORK / f"batch-{count}"


def time_batch():
    """Scans an hour, and the GB of the largest process."""
    for count, options in ((4, []), (10, ["--labels-only"])):
        seconds, gigabytes = time_kneeseg("batch", *link_cohort(count), *options)
        show(f"{count} scans {''.join(options)}", round(3600 * count / seconds), gigabytes, digits=2)


def measure_batch_memory():
    """The GB of the largest process, and of the one that leads them, for 10 and 100 copies of the sample knee."""
    script = "import resource, sys; from KneeSegLib.cli.main import main; main(sys.argv[1:]); "
    script += "print(*(resource.getrusage(who).ru_maxrss / 1e6 for who in (-1, 0)))"
    for count in (10, 100):
        directory = WORK / f"copies-{count}"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        for number in range(count):
            (directory / f"{number}.nrrd").symlink_to(SAMPLE_SCAN)
        options = "--labels-only", "--method", "deformation-model", "--no-local", "-q"
        output = subprocess.check_output(
            [sys.executable, "-c", script, "batch", directory, "-o", directory / "out", *options], text=True
        )
        show(f"{count} scans", *map(float, output.split()[-2:]), digits=2)


def time_panel(scan, labels, batch_directory=None):
    sys.path.insert(0, str(Path(__file__).parents[1] / "Slicer"))
    from driver import get_surface_points, host, logic, panel, slicer, ui, wait_until_idle

    def time_action(name, action):
        wait_until_idle()
        host.strictqt.SLOT_CPU_SECONDS.clear()
        start = time.perf_counter()
        action(), wait_until_idle()
        show(name, time.perf_counter() - start, max(host.strictqt.SLOT_CPU_SECONDS, default=(0.0,))[0], digits=2)

    def click_femur():
        points = get_surface_points(panel.result, "femur")
        panel.correct.markup.node.AddControlPointWorld((points[points[:, 0].argmin()] - (2, 0, 0)).tolist())

    volumes = slicer.modules.volumes.logic()
    volumes.AddArchetypeVolume(str(scan), "knee", 0)
    reference = volumes.AddArchetypeVolume(str(labels), "labels", 1)
    ui.exportPath.currentPath, ui.readerEdit.text = str(OUT), "AB"
    actions = {
        "Segment": ui.segmentButton.click,
        "Segment again": ui.segmentButton.click,
        "Uncertainty": ui.uncertaintyBox.click,
        "Mosaic": ui.mosaicButton.click,
        "Choose a reference, with scores": lambda: ui.referenceSelector.setCurrentNode(reference),
        "Outline mode": lambda: ui.modeBox.setCurrentIndex(1),
        "Error mode": lambda: ui.modeBox.setCurrentIndex(2),
        "Distance colors": lambda: ui.surfaceBox.setCurrentIndex(1),
        "Remove the reference": lambda: (ui.referenceSelector.setCurrentNode(None), panel.mosaic.closeWindow()),
        "Start correcting": ui.boundaryButton.click,
        "Correction click": click_femur,
        "Measure": ui.measureButton.click,
        "Sign off": ui.signOffButton.click,
        "Export": ui.exportButton.click,
    }
    if batch_directory:
        ui.batchOutputPath.currentPath = str(batch_directory)
        actions |= {"Open the worklist": ui.worklistButton.click, "Next case": ui.nextButton.click}
    for name, action in actions.items():
        time_action(name, action)
    slicer.mrmlScene.Clear()
    logic.jobs.cancelJobs()
    ui.uncertaintyBox.checked, ui.modeBox.currentIndex, ui.surfaceBox.currentIndex = False, 0, 0


def time_module():
    """Seconds until an action in the test host is done, and CPU seconds of its longest block of the interface."""
    if not (WORK / "batch-2").exists():
        time_kneeseg("batch", *link_cohort(2))
    time_panel(LARGE, LARGE_LABELS, WORK / "batch-2")


def time_module_on_sample():
    """As `time_module`, on the sample knee."""
    time_panel(SAMPLE_SCAN, SAMPLE_LABELS)


def time_module_on_huge_scan():
    """As `time_module`, on 12 times the voxels."""
    time_panel(*get_huge_pair())


main(
    time_commands,
    time_python,
    time_batch,
    measure_batch_memory,
    time_module,
    time_module_on_sample,
    time_module_on_huge_scan,
)
