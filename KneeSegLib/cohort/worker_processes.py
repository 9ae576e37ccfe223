"""Run jobs in child processes, so that a crash costs one case. A process is reused, which saves its start-up."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from KneeSegLib.cohort.jobs import Job
from KneeSegLib.core.failures import Failure
from KneeSegLib.core.threads import get_thread_limit_environment
from KneeSegLib.core.worker_protocol import DONE_EVENT, WorkerMonitor

_MAX_JOB_COUNT = 50  # Replacing the process bounds any memory that a native library fails to release.


class _WorkerProcess:
    def __init__(self, thread_count: int) -> None:
        self.thread_count, self.job_count = thread_count, 0
        self._process = subprocess.Popen(
            [sys.executable, "-X", f"utf8={sys.flags.utf8_mode}", "-m", "KneeSegLib.cohort.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env=os.environ | get_thread_limit_environment(thread_count),
        )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def run_job(self, job: Job) -> Failure | None:
        """Wait until the job is done, or the process has exited."""
        process, monitor = self._process, WorkerMonitor()
        assert process.stdin and process.stdout
        self.job_count += 1
        # The pipe breaks if the worker exits before it has read the job; its exit code reports that.
        with suppress(OSError):
            process.stdin.write(json.dumps(job.to_dict()).encode() + b"\n")
            process.stdin.flush()
        for line in process.stdout:
            if monitor.read_line(line.decode(errors="replace")) == DONE_EVENT:
                return None
        return monitor.get_failure(process.wait(), crashed=True)

    def stop(self) -> None:
        """Close standard input, which makes the worker exit, and wait for that."""
        with suppress(OSError):
            self._process.communicate()


_idle_workers: list[_WorkerProcess] = []
_idle_workers_lock = threading.Lock()


def run_job_in_subprocess(job: Job, thread_count: int) -> Failure | None:
    """Run a job to its end in an idle or a new worker with `thread_count` threads. Return why it failed, if it did."""
    with _idle_workers_lock:
        worker = _idle_workers.pop() if _idle_workers else None
    if worker and not (worker.is_running and worker.thread_count == thread_count):
        worker.stop()
        worker = None
    try:
        worker = worker or _WorkerProcess(thread_count)
    except OSError as error:
        return Failure(f"KneeSeg's worker could not be started: {error.strerror}.")
    failure = worker.run_job(job)
    if failure or worker.job_count >= _MAX_JOB_COUNT:
        worker.stop()
    else:
        with _idle_workers_lock:
            _idle_workers.append(worker)
    return failure


def stop_idle_workers() -> None:
    """Stop this process's workers that have no job."""
    with _idle_workers_lock:
        while _idle_workers:
            _idle_workers.pop().stop()
