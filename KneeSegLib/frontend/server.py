"""Slicer's resident worker: `python -m KneeSegLib.frontend.server PREFIX` runs one task after another.

The request of job n, counted from 0, appears in the directory PREFIX-n. Between jobs the worker loads what later ones
will need.
"""

import gc
import pkgutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path

from KneeSegLib.core.constants import AUTO
from KneeSegLib.core.failures import describe_exception, save_failure_log
from KneeSegLib.core.parent_watchdog import start_parent_watchdog
from KneeSegLib.core.progress import Progress
from KneeSegLib.core.threads import configure_process
from KneeSegLib.core.worker_protocol import DONE_EVENT, run_and_report, send_event
from KneeSegLib.frontend import tasks

_POLL_INTERVAL_SECONDS = 0.02


def serve_requests(prefix: str) -> None:
    """Run the jobs in the directories `prefix`-n, until standard input is closed."""
    configure_process()
    start_parent_watchdog()
    # Imported here, because the process must be configured first.
    import SimpleITK as sitk

    from KneeSegLib.frontend.payloads import REQUEST_NAME, get_payload_path

    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    preload_steps = _iterate_preload_steps()
    for number in count():
        directory = Path(f"{prefix}-{number}")
        while not get_payload_path(directory, REQUEST_NAME).exists():
            with suppress(Exception):  # A package may not be installed yet. The job that needs it reports that.
                next(preload_steps, partial(time.sleep, _POLL_INTERVAL_SECONDS))()
        run_and_report(partial(_run_job, directory), lambda error: save_failure_log(describe_exception(error)))
        send_event(DONE_EVENT)
        gc.collect()


def _run_job(directory: Path, progress: Progress) -> None:
    from KneeSegLib.frontend.payloads import REQUEST_NAME, RESPONSE_NAME, read_payload, write_payload
    from KneeSegLib.frontend.task_context import TaskContext

    job = read_payload(directory, REQUEST_NAME)
    task = import_module(f"{tasks.__name__}.{job['task']}")
    write_payload(task.run_task(job["request"], TaskContext(progress, directory)), directory, RESPONSE_NAME)


def _iterate_preload_steps() -> Iterator[Callable[[], object]]:
    yield _preload_segmenting
    yield _preload_measuring
    for module in pkgutil.iter_modules(tasks.__path__, f"{tasks.__name__}."):
        yield partial(import_module, module.name)


def _preload_segmenting() -> None:
    from KneeSegLib.methods.registry import preload_method
    from KneeSegLib.models.model import get_bundled_model

    preload_method(AUTO, get_bundled_model())


def _preload_measuring() -> None:
    from KneeSegLib.models.model import get_bundled_model
    from KneeSegLib.morphometry.regions import preload_region_maps

    preload_region_maps(get_bundled_model().deformation_model)


if __name__ == "__main__":
    serve_requests(sys.argv[1])
