"""Cohorts: the coordinator's time and memory by the number of cases, and the table of rescan precision."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import WORK, main, show

from KneeSegLib.cohort.precision import PRECISION_PATH, RELATIVE_MEASURES, get_region_class
from KneeSegLib.io.atomic_write import write_json
from KneeSegLib.morphometry.nomenclature import PLATES, UNITS

CASE_COUNTS = (10, 100, 1000, 10000)
# A process for each size, because peak memory never falls. The stub's own time is subtracted.
SCALING_SCRIPT = """
import resource, sys, time
from pathlib import Path
from fixtures.stub_jobs import run_stub_job, write_stub_labels
import KneeSegLib
from KneeSegLib.cohort import executors
directory, count, stub_seconds = Path(sys.argv[1]), int(sys.argv[2]), []
def run_timed_job(job, thread_count):
    start = time.thread_time()
    run_stub_job(job, thread_count)
    stub_seconds.append(time.thread_time() - start)
executors.run_job_in_subprocess = run_timed_job
names = [write_stub_labels(directory, f"{index}.nrrd", 2 + index % 7 / 50) for index in range(count)]
rows = [f"{name},{names[0]},{index // 2},{index % 2},{index // 2 % 3}" for index, name in enumerate(names)]
(directory / "list.csv").write_text("\\n".join(["labels,reference,subject,visit,KL", *rows]))
start = time.process_time()
KneeSegLib.batch(directory / "list.csv", directory / "batch", keep_columns=["KL"])
print(time.process_time() - start - sum(stub_seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
"""


def measure_scaling():
    """CPU seconds and peak MB of a batch's coordinator, with stub workers, two visits a knee and references."""
    show("cases", "seconds", "MB")
    for count in CASE_COUNTS:
        with tempfile.TemporaryDirectory(dir=WORK) as directory:
            command = [sys.executable, "-c", SCALING_SCRIPT, directory, str(count)]
            output = subprocess.check_output(command, cwd=Path(__file__).parents[1], stderr=subprocess.DEVNULL)
        show(count, *map(float, output.split()), digits=1)


def write_precision():
    """Rewrite the library's table of the RMS change between rescans, from what the benchmarks left in WORK.

    Run `visits.py score_visits` and `relaxometry.py measure_knees` first.
    """
    pairs_by_basis = json.loads((WORK / "rescan-regions.json").read_text(encoding="utf-8"))
    precision = {"source": f"simulated rescans ({len(pairs_by_basis['joint'])} knees for thickness)"}
    show("basis", "regions", *UNITS)
    for basis, pairs in pairs_by_basis.items():
        changes = defaultdict(lambda: defaultdict(list))
        for first, second in pairs:
            for region, measure in ((region, measure) for region in first for measure in UNITS):
                before, after = first[region][measure], second[region][measure]
                if before is not None and after is not None and (before + after or measure not in RELATIVE_MEASURES):
                    scale = (before + after) / 2 if measure in RELATIVE_MEASURES else 1
                    changes[get_region_class(region)][measure].append((after - before) / scale)
        precision[basis] = {
            name: {measure: round(float(np.sqrt(np.square(values).mean())), 4) for measure, values in measures.items()}
            for name, measures in changes.items()
        }
        for name, deviations in precision[basis].items():
            show(basis, name, *deviations.values())
        # Each knee is judged by the others' limit, which 5 % of changes should exceed.
        differences = np.array([[b[plate]["ThCtAB"] - a[plate]["ThCtAB"] for plate in PLATES] for a, b in pairs])
        limits = [1.96 * np.sqrt(np.square(np.delete(differences, row, 0)).mean()) for row in range(len(pairs))]
        show(basis, "plates beyond the SDC", f"{(np.abs(differences.T) > limits).sum()} of {differences.size}")
    precision["relaxometry"] = json.loads((WORK / "relaxometry-precision.json").read_text(encoding="utf-8"))
    write_json(PRECISION_PATH, precision)


if __name__ == "__main__":
    main(measure_scaling, write_precision)
