"""This checkout beside release 0.1.0, in alternating runs. Run it on an idle machine.

Each row has this checkout's median, the release's, and their ratio. Both are compiled first, as pip would.
"""

import compileall
import contextlib
import shutil
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
from common import DATA, WORK, get_dess_pair, list_first_visits, list_label_paths, main, show, time_kneeseg

RELEASE_COMMIT = "c116858"
CHECKOUT = Path(__file__).resolve().parents[2]
LABELS, OUTPUT = list_label_paths("test")[5], WORK / "release-output"
BATCH_CASE_COUNT = 6


@cache
def get_roots():
    if not (release := WORK / "release").exists():
        subprocess.run(["git", "archive", "-o", WORK / "release.tar", RELEASE_COMMIT], cwd=CHECKOUT, check=True)
        with tarfile.open(WORK / "release.tar") as archive:
            archive.extractall(release, filter="data")
    for root in (CHECKOUT, release):
        for package in ("KneeSeg", "KneeSegLib"):
            compileall.compile_dir(root / package, quiet=1)
    return CHECKOUT, release


def compare_runs(titles, run, run_count):
    """Show a row for each of the values that `run` returns. `python -m` imports from the working directory."""
    values = []
    for root in get_roots() * run_count:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        with contextlib.chdir(root):
            values.append(run())
    medians = np.median(np.reshape(values, (run_count, 2, -1)), axis=0)
    for title, (current, release) in zip(titles, medians.T.tolist(), strict=True):
        show(title, current, release, current / release, digits=2)


def compare_command(title, *arguments, run_count=3):
    compare_runs([f"{title}, seconds", f"{title}, GB"], lambda: time_kneeseg(*arguments), run_count)


def compare_segment():
    """A simulated scan of 384 x 384 x 160 voxels, and a real DICOM series of 24 slices."""
    compare_command("segment, large", "segment", get_dess_pair(LABELS)[0], "-o", OUTPUT / "labels.nii.gz")
    compare_command("segment, DICOM", "segment", DATA / "scans" / "multi-echo-dicom", "-o", OUTPUT / "labels.nii.gz")


def compare_measure():
    """A real label map of 384 x 384 x 160 voxels."""
    compare_command("measure", "measure", LABELS, run_count=5)


def compare_module():
    """Seconds from the click on Segment in the test host, for two simulated scans of 384 x 384 x 160 voxels."""
    scans = [get_dess_pair(path)[0] for path in (LABELS, list_label_paths("test")[0])]

    def run_clicks():
        script = CHECKOUT / "Testing" / "Slicer" / "time_segmenting.py"
        return [*map(float, subprocess.check_output([sys.executable, script, Path.cwd(), *scans]).split())]

    titles = [f"{knee} knee, {stage}" for knee in ("first", "second") for stage in ("first outlines", "result")]
    compare_runs(titles, run_clicks, run_count=1)


def compare_batch():
    """Simulated scans of 384 x 384 x 160 voxels, with measures and reports. GB are those of the largest process."""
    (directory := WORK / "release-cohort").mkdir(exist_ok=True)
    for number, path in enumerate(list_first_visits("test")[:BATCH_CASE_COUNT]):
        shutil.copyfile(get_dess_pair(path)[0], directory / f"{number}.nii.gz")
    compare_command(f"batch of {BATCH_CASE_COUNT}", "batch", directory, "-o", OUTPUT, run_count=1)


main(compare_segment, compare_measure, compare_module, compare_batch)
