"""The protocol between a worker process and its parent, which is Slicer or a batch.

The worker writes one ASCII JSON object a line to standard output, and exits when its standard input is closed.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from KneeSegLib.core.failures import Failure, describe_exception
from KneeSegLib.core.parent_watchdog import start_parent_watchdog
from KneeSegLib.core.progress import Progress

DONE_EVENT, PREVIEW_EVENT = "done", "preview"
"""A resident worker has finished a job, successfully or not; a preliminary result is ready."""
_SIGKILL_EXIT_CODES = (-9, 137)


def run_worker(
    task: Callable[[Progress], object], describe: Callable[[Exception], Failure] = describe_exception
) -> int:
    """Run a task in the worker process, and report its progress and any exception to the parent.

    Args:
        task: The work. It receives the progress callback.
        describe: Converts an exception to the failure that the parent receives.

    Returns:
        The process's exit status.
    """
    start_parent_watchdog()
    return run_and_report(task, describe)


def run_and_report(task: Callable[[Progress], object], describe: Callable[[Exception], Failure]) -> int:
    """Do what `run_worker` does, in a process whose watchdog is running already."""
    try:
        task(lambda fraction, stage: _send_message({"fraction": fraction, "stage": stage}))
    except Exception as error:
        failure = describe(error)
        _send_message({"error": failure.message, "log": failure.log})
        return failure.exit_status
    return 0


def send_event(name: str) -> None:
    """Send the parent DONE_EVENT or PREVIEW_EVENT."""
    _send_message({"event": name})


def _send_message(message: dict[str, object]) -> None:
    print(json.dumps(message), flush=True)


@dataclass
class WorkerMonitor:
    """The parent's view of a worker, built from the worker's standard output.

    Attributes:
        fraction: The fraction done, from 0 to 1.
        stage: The name of the current stage.
        error: The message of the error that the worker reported.
        error_log: The traceback, if that error was unexpected.
        output: All lines that are not protocol messages.
    """

    fraction: float = 0.0
    stage: str = ""
    error: str = ""
    error_log: str = ""
    output: str = ""

    def read_line(self, line: str) -> str | None:
        """Update the state from one line of the worker's standard output, and return its event if it is one."""
        try:
            message = json.loads(line)
        except ValueError:
            message = None
        match message:
            case {"fraction": fraction, "stage": stage}:
                self.fraction, self.stage = fraction, stage
            case {"error": error, "log": log}:
                self.error, self.error_log = error, log
            case {"event": str(event)}:
                return event
            case _:
                self.output += line
        return None

    def get_failure(self, exit_code: int, *, crashed: bool = False) -> Failure | None:
        """Return why the finished worker failed, or None if it succeeded.

        Args:
            exit_code: The process's exit code; negative for a POSIX signal.
            crashed: The process did not exit normally, whatever `exit_code` is.
        """
        if self.error:
            return Failure(self.error, exit_code or 1, self.error_log)
        if exit_code in _SIGKILL_EXIT_CODES:
            return Failure("KneeSeg's worker was killed by a user or by the operating system.")
        if exit_code or crashed:
            return Failure(f"KneeSeg's worker stopped unexpectedly, with exit code {exit_code}.")
        return None
