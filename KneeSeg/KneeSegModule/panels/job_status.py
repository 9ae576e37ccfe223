"""A section's progress bar and message, and the one job that it may be running."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from slicer.i18n import tr as _

from KneeSegLib.frontend.api import describe_exception, save_failure_log
from KneeSegModule.jobs import Job


def setLabelText(label: Any, text: str) -> None:
    """Set the text of `label`, which is hidden while it is empty."""
    label.text, label.visible = text, bool(text)


class JobStatusController:
    """Drives the widgets `{name}Progress` and `{name}Message`. `onChanged` is called when a job starts or ends."""

    def __init__(self, ui: Any, name: str, onChanged: Callable[[], None] = lambda: None) -> None:
        self.job: Job | None = None
        self._ui, self._onChanged = ui, onChanged
        self._progressBar, self._messageLabel = getattr(ui, f"{name}Progress"), getattr(ui, f"{name}Message")
        self._progressBar.visible = False
        self.setStatusText("")

    @property
    def running(self) -> bool:
        return self.job is not None and self.job.running

    def setStatusText(self, text: str) -> None:
        """Show `text` under the progress bar."""
        setLabelText(self._messageLabel, text)

    @contextmanager
    def reportErrors(self) -> Iterator[None]:
        """Show the message of any exception, and the log of an unexpected one."""
        self.setStatusText("")
        try:
            yield
        except Exception as error:
            failure = save_failure_log(describe_exception(error))
            self.setStatusText(failure.message)
            self._showLog(failure.log)
        self._onChanged()

    def runJob(
        self, startJob: Callable[[], Job | None], onSuccess: Callable[[Any], None] = lambda _result: None
    ) -> None:
        """Replace any running job with the one that `startJob` returns, and pass its result to `onSuccess`."""
        previousJob = self.job
        with self.reportErrors():
            self.job = startJob()
            if previousJob:
                previousJob.cancel()
            if self.job:
                self.job.listeners.append(lambda job: self._updateStatus(job, onSuccess))
                self._updateStatus(self.job, onSuccess)
            else:
                self._progressBar.visible = False

    def cancelJob(self, silently: bool = False) -> None:
        """Cancel any running job. `silently` also clears the message."""
        if self.job:
            self.job.cancel()
        if silently:
            self.setStatusText("")

    def _updateStatus(self, job: Job, onSuccess: Callable[[Any], None]) -> None:
        if job is not self.job:
            return
        self._progressBar.visible, self._progressBar.value = job.running, round(100 * job.fraction)
        self.setStatusText(job.stage if job.running else _("Cancelled.") if job.cancelled else job.error)
        if job.running:
            return
        if job.error:
            self._showLog(job.log)
        elif not job.cancelled:
            with self.reportErrors():
                onSuccess(job.result)
        self._onChanged()

    def _showLog(self, log: str) -> None:
        if log:
            self._ui.logText.plainText, self._ui.logSection.visible = log, True
