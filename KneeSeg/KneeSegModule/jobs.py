"""Jobs in child processes, and the pool that keeps a worker ready for the next one."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from KneeSegLib.frontend.api import (
    DONE_EVENT,
    PREVIEW_EVENT,
    PREVIEW_NAME,
    REQUEST_NAME,
    RESPONSE_NAME,
    KneeSegError,
    WorkerMonitor,
    describe_exception,
    read_payload,
    save_failure_log,
    write_payload,
)
from KneeSegModule.worker import Worker

_POLL_INTERVAL_MS = 30
_IDLE_TIMEOUT_MS = 15 * 60 * 1000


class Job:
    """One command or task, which `worker` runs.

    Attributes:
        directory: For the files that are exchanged. It is deleted when the job ends, however it ends.
        fraction: The fraction done, from 0 to 1.
        stage: The name of the current stage.
        error: The message of the failure, or "".
        log: The worker's output and any traceback.
        result: The value that `wait` returns.
        listeners: Called with the job on each progress report, and when it ends.
        onPreview: Called with the payload that a task publishes before its response.
    """

    def __init__(self, worker: Worker) -> None:
        self.worker, self.directory = worker, worker.createJobDirectory()
        self.running, self.cancelled = False, False
        self.fraction, self.stage, self.error, self.log = 0.0, _("Starting"), "", ""
        self.result: Any = None
        self.listeners: list[Callable[[Job], None]] = []
        self.onPreview: Callable[[dict[str, Any]], None] = lambda _preview: None
        self._monitor = WorkerMonitor(stage=self.stage)
        self._collectResult: Callable[[], Any] = lambda: None

    def startCommand(self, arguments: Sequence[object], collectResult: Callable[[], Any]) -> "Job":
        """Run the command line. `collectResult` is called after a success, while `directory` exists."""
        self.running, self.worker.client, self._collectResult = True, self, collectResult
        self.worker.startModule(["KneeSegLib", *arguments, "--worker"])
        return self

    def startTask(
        self, name: str, request: Mapping[str, Any], handleResponse: Callable[[dict[str, Any]], Any]
    ) -> "Job":
        """Run the task `name` on `request`. The return value of `handleResponse` becomes the job's result."""
        self._collectResult = lambda: handleResponse(read_payload(self.directory, RESPONSE_NAME))
        self.running, self.worker.client = True, self
        self.worker.startResident()
        if self.running:
            try:
                write_payload({"task": name, "request": request}, self.directory, REQUEST_NAME)
            except BaseException:
                self.cancel()
                raise
        return self

    def cancel(self) -> None:
        """Terminate the worker, if it is running this job, and delete `directory`."""
        if self.worker.client is self:
            self.cancelled = True
            self.worker.terminate()
        self._finishJob()

    def wait(self) -> Any:
        """Process the application's events until the job ends, and return its result.

        Raises:
            KneeSegError: If the job failed or was cancelled.
        """
        while self.running:
            self.worker.process.waitForFinished(_POLL_INTERVAL_MS)
            slicer.app.processEvents()
        slicer.app.processEvents()  # The panel reacts to a new result now, not after the caller's next step.
        if self.error or self.cancelled:
            raise KneeSegError(self.error or _("Cancelled."))
        return self.result

    def onOutputLine(self, line: str) -> None:
        """Process one line of the worker's standard output."""
        event = self._monitor.read_line(line)
        if event == DONE_EVENT:
            self._collectOutcome(0, crashed=False)
        elif event == PREVIEW_EVENT and not self.cancelled:
            self.onPreview(read_payload(self.directory, PREVIEW_NAME))
        else:
            self.fraction, self.stage = self._monitor.fraction, self._monitor.stage
            self._notifyListeners()

    def onWorkerExit(self, exitCode: int, crashed: bool) -> None:
        """End the job, whose worker has exited."""
        self._collectOutcome(exitCode, crashed)

    def onStartFailure(self, reason: str) -> None:
        """End the job, whose worker could not be started."""
        self.error = _("KneeSeg's worker could not be started. Restart Slicer, or reinstall the extension.")
        self.log += reason
        self._finishJob()

    def _collectOutcome(self, exitCode: int, crashed: bool) -> None:
        self.worker.client = None
        try:  # Qt discards an exception that leaves a slot, so each must become the job's error here.
            self.log += self._monitor.output + self.worker.readErrorOutput()
            failure = self._monitor.get_failure(exitCode, crashed=crashed)
            if not failure and not self.cancelled:
                self.result = self._collectResult()
        except Exception as error:
            failure = describe_exception(error)
        if failure and not self.cancelled:
            self.error, self.log = save_failure_log(failure).message, self.log + failure.log
        self._finishJob()

    def _finishJob(self) -> None:
        if self.worker.client is self:
            self.worker.client = None
        shutil.rmtree(self.directory, ignore_errors=True)
        if self.running:
            self.running = False
            self._notifyListeners()

    def _notifyListeners(self) -> None:
        for listener in self.listeners:
            listener(self)


class JobPool:
    """The running jobs, and one idle worker, which exits after 15 minutes without a job.

    All jobs are cancelled when Slicer quits, and those that use the scene when it closes.
    """

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._usesSceneByJob: dict[Job, bool] = {}
        self.idleTimer = qt.QTimer()
        self.idleTimer.setSingleShot(True)
        self.idleTimer.connect("timeout()", lambda: self._releaseIdleWorkers(keptCount=0))

    def prepareWorker(self) -> None:
        """Start a worker unless one is idle, so that it has loaded its packages and the model before the next job."""
        self._getTaskWorker().startResident()
        self.idleTimer.start(_IDLE_TIMEOUT_MS)

    def createCommandJob(self) -> Job:
        """Return a job for `startCommand`, which outlives the scene."""
        return self._createJob(self._createWorker(), usesScene=False)

    def runTask(self, name: str, request: Mapping[str, Any], handleResponse: Callable[[dict[str, Any]], Any]) -> Job:
        """Start the task `name` with `request`. The return value of `handleResponse` becomes the job's result."""
        return self._createJob(self._getTaskWorker(), usesScene=True).startTask(name, request, handleResponse)

    def cancelJobs(self, sceneOnly: bool = False) -> None:
        """Cancel all jobs and end the idle worker, or with `sceneOnly` cancel the jobs that use the scene."""
        for job, usesScene in list(self._usesSceneByJob.items()):
            if usesScene or not sceneOnly:
                job.cancel()
        if not sceneOnly:
            self.idleTimer.stop()
            for worker in list(self._workers):
                worker.terminate()

    def _createJob(self, worker: Worker, usesScene: bool) -> Job:
        job = Job(worker)
        job.listeners.append(self._onJobChanged)
        self._usesSceneByJob[job] = usesScene
        return job

    def _getTaskWorker(self) -> Worker:
        return next((worker for worker in self._workers if worker.isIdle), None) or self._createWorker()

    def _createWorker(self) -> Worker:
        self._workers = [*(worker for worker in self._workers if not worker.releaseProcess()), Worker()]
        return self._workers[-1]

    def _onJobChanged(self, job: Job) -> None:
        if not job.running:
            self._usesSceneByJob.pop(job, None)
            self._releaseIdleWorkers(keptCount=1)
            self.idleTimer.start(_IDLE_TIMEOUT_MS)

    def _releaseIdleWorkers(self, keptCount: int) -> None:
        for worker in [worker for worker in self._workers if worker.isIdle][keptCount:]:
            worker.requestExit()
