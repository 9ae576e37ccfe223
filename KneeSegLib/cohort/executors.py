"""Distribute jobs over the cores of this machine, or over a Dask cluster."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, Protocol, TypeVar

from KneeSegLib.cohort.jobs import CaseJob, ChangeJob, KneeJob
from KneeSegLib.cohort.worker_processes import run_job_in_subprocess, stop_idle_workers
from KneeSegLib.core.errors import InputError
from KneeSegLib.core.failures import Failure
from KneeSegLib.core.threads import get_thread_count

JobType = TypeVar("JobType", CaseJob, KneeJob, ChangeJob)
_MAX_LOCAL_WORKERS = 3  # Each can use 2 GB.
_SCHEDULER_TIMEOUT_SECONDS = 10
_MAX_SUBMITTED_JOBS = 1000  # More than a cluster has threads; the rest wait in the coordinator.


class Executor(Protocol):
    def run_jobs(self, jobs: Sequence[JobType]) -> Iterator[tuple[JobType, Failure | None]]:
        """Yield each job, with its failure if it had one, in the order of completion."""


class LocalExecutor(Executor):
    """Runs up to three jobs at a time on this machine."""

    def run_jobs(self, jobs: Sequence[JobType]) -> Iterator[tuple[JobType, Failure | None]]:
        worker_count = max(min(get_thread_count(), _MAX_LOCAL_WORKERS, len(jobs)), 1)
        pool = ThreadPoolExecutor(worker_count)
        try:
            futures: dict[Future[Failure | None], JobType] = {}
            waiting_jobs = iter(jobs)
            while True:
                for job in islice(waiting_jobs, worker_count - len(futures)):
                    futures[pool.submit(run_job_in_subprocess, job, get_thread_count() // worker_count)] = job
                if not futures:
                    return
                for future in wait(futures, return_when=FIRST_COMPLETED).done:
                    yield futures.pop(future), future.result()
        finally:
            pool.shutdown(cancel_futures=True)  # Running jobs must end before the batch's lock is released.


class DaskExecutor(Executor):
    """Runs one job on each thread of a Dask cluster."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def run_jobs(self, jobs: Sequence[JobType]) -> Iterator[tuple[JobType, Failure | None]]:
        import distributed

        futures: dict[Any, JobType] = {}
        waiting_jobs, completed_futures = iter(jobs), distributed.as_completed(loop=self._client.loop)

        def submit_jobs() -> None:
            for job in islice(waiting_jobs, _MAX_SUBMITTED_JOBS - len(futures)):
                future = self._client.submit(run_job_in_subprocess, job, 1, pure=False)
                futures[future] = job
                completed_futures.add(future)

        submit_jobs()
        for future in completed_futures:
            job = futures.pop(future)
            submit_jobs()
            if future.status == "finished":
                yield job, future.result()
            else:
                yield job, Failure(f"The Dask cluster ended this job with the status '{future.status}'.")


@contextmanager
def create_executor(scheduler: str | None) -> Iterator[Executor]:
    """Yield an executor for the Dask scheduler at the address `scheduler`, or for this machine if it is None.

    Raises:
        InputError: Dask is not installed, or the scheduler does not answer.
    """
    if not scheduler:
        try:
            yield LocalExecutor()
        finally:
            stop_idle_workers()
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("`scheduler` needs Dask. Install KneeSeg with its extra: pip install '.[cluster]'") from error
    try:
        client = Client(scheduler, timeout=_SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}.") from error
    with client:
        try:
            yield DaskExecutor(client)
        finally:
            with suppress(OSError):  # If the cluster has stopped, so have its workers.
                client.run(stop_idle_workers, on_error="ignore")
