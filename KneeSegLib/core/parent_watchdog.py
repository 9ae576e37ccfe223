"""Terminate a worker process when its parent exits, for whatever reason."""

import contextlib
import os
import queue
import sys
import threading
import time

_POLL_INTERVAL_SECONDS = 0.05
_received_chunks: "queue.SimpleQueue[bytes]" = queue.SimpleQueue()


def start_parent_watchdog() -> None:
    """Exit this process as soon as standard input, a pipe from the parent, is closed.

    Killing Slicer's PythonSlicer launcher does not kill the Python process that it started, and a killed batch
    cannot terminate its workers.
    """

    def exit_with_parent() -> None:
        with contextlib.suppress(OSError):
            _wait_until_stdin_closes()
        os._exit(1)

    threading.Thread(target=exit_with_parent, name="parent-watchdog", daemon=True).start()


def read_parent_line() -> bytes:
    """Wait for a line on standard input, which the watchdog reads. The parent must not send two lines at a time."""
    line = b""
    while not line.endswith(b"\n"):
        line += _received_chunks.get()
    return line


def _wait_until_stdin_closes() -> None:
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        # A pending read blocks every other call on a synchronous pipe. OpenBLAS calls fstat on standard input while
        # its DLL loads, so importing SciPy would deadlock. PeekNamedPipe raises BrokenPipeError once the pipe closes.
        stdin_handle = msvcrt.get_osfhandle(0)
        while True:
            byte_count = _winapi.PeekNamedPipe(stdin_handle)[0]
            if byte_count:
                _received_chunks.put(os.read(0, byte_count))
            else:
                time.sleep(_POLL_INTERVAL_SECONDS)
    else:
        while chunk := os.read(0, 65536):
            _received_chunks.put(chunk)
