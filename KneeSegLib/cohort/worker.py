"""The worker process of a batch: `python -m KneeSegLib.cohort.worker` runs each job on its standard input."""

import gc
import json
import signal
import sys
from functools import partial

import SimpleITK as sitk

from KneeSegLib.cohort.case_jobs import run_case_job, run_knee_job
from KneeSegLib.cohort.jobs import CaseJob, Job, KneeJob, parse_job
from KneeSegLib.core.failures import describe_exception
from KneeSegLib.core.parent_watchdog import read_parent_line
from KneeSegLib.core.threads import configure_process
from KneeSegLib.core.worker_protocol import DONE_EVENT, run_worker, send_event


def run_job(job: Job) -> None:
    """Run one job in this process."""
    if isinstance(job, CaseJob):
        run_case_job(job)
    elif isinstance(job, KneeJob):
        run_knee_job(job)
    else:
        from KneeSegLib.cohort.change_job import run_change_job

        run_change_job(job)


def serve_jobs() -> None:
    """Run jobs until one raises."""
    while True:
        run_job(parse_job(json.loads(read_parent_line())))
        send_event(DONE_EVENT)
        gc.collect()  # Reference cycles would keep the images until the middle of the next job.


def main() -> int:
    """Serve jobs until standard input is closed, and return the exit status if one fails."""
    configure_process()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    return run_worker(lambda _progress: serve_jobs(), partial(describe_exception, shareable=True))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Exit without a traceback when the batch is interrupted.
    sys.exit(main())
