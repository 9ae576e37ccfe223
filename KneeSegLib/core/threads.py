"""The number of threads that the numerical libraries use, and running independent work on those threads."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", "VTK_SMP_MAX_THREADS")
_MAX_PYTHON_THREAD_COUNT = 8  # More would mostly wait for the interpreter's lock.
_SWITCH_INTERVAL_SECONDS = 0.0005
_COLLECTION_THRESHOLD = 50_000
_pool_lock = threading.Lock()


def get_thread_limit_environment(count: int) -> dict[str, str]:
    """Return the environment variables that limit the libraries to `count` threads.

    They take effect only if they are set before NumPy, SimpleITK and VTK are imported.
    """
    return dict.fromkeys(_VARIABLES, str(count))


def configure_process() -> None:
    """Tune a process that only runs KneeSeg. Call it before NumPy is imported."""
    # `map_in_threads` uses the cores. OpenBLAS's own threads spin while they wait, which makes `measure` 4 times
    # slower on a busy machine.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    # Otherwise the collector traverses the imported modules again and again, and once more at exit.
    gc.set_threshold(_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the number of cores available to this process."""
    if (limit := os.environ.get(_VARIABLES[0], "")).isdigit() and int(limit):
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to `items` on up to `get_thread_count` threads, and return the results in order.

    A call that is made while another one is running uses only the calling thread. If `function` raises, the exception
    of the first such item is raised.
    """
    items = list(items)
    thread_count = min(get_thread_count(), len(items), _MAX_PYTHON_THREAD_COUNT)
    if thread_count < 2 or not _pool_lock.acquire(blocking=False):
        return [function(item) for item in items]
    try:
        with _get_blas_controller().limit(limits=1), ThreadPoolExecutor(thread_count) as executor:
            return list(executor.map(function, items))
    finally:
        _pool_lock.release()


@contextmanager
def preload_in_background(preload: Callable[[], object]) -> Iterator[None]:
    """Call `preload` on another thread during the block, and wait for it at the block's end.

    It must only fill caches, as an import does: it is skipped if there is one thread, and its exception is dropped,
    because the code that needs the cached value raises it again.
    """
    with ThreadPoolExecutor(1) as executor:
        if get_thread_count() > 1:
            _get_blas_controller()  # Listing the loaded libraries can deadlock with a thread that is loading one.
            executor.submit(preload)
        yield


@cache
def _get_blas_controller() -> Any:
    import numpy  # noqa: F401  (Only the libraries that are loaded are found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
