"""A child process that runs jobs. Python threads starve inside Slicer, so none are used."""

import shutil
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import qt
import slicer

from KneeSegLib.frontend.api import IMPORT_ROOT, SERVER_MODULE

_KILL_TIMEOUT_MS = 3000


class WorkerClient(Protocol):
    """The job that a worker is running."""

    def onOutputLine(self, line: str) -> None: ...

    def onWorkerExit(self, exitCode: int, crashed: bool) -> None: ...

    def onStartFailure(self, reason: str) -> None: ...


class Worker:
    """One process: a command of the command line, or the resident worker, which runs any number of tasks in turn.

    Attributes:
        client: The current job, if any.
    """

    def __init__(self) -> None:
        self.client: WorkerClient | None = None
        self.process = qt.QProcess()
        self.process.setWorkingDirectory(str(IMPORT_ROOT))
        self._directoryPrefix = Path(slicer.app.temporaryPath, f"KneeSeg-{uuid.uuid4().hex[:12]}").absolute()
        self._jobCount = 0
        self._isResident = self._hasEnded = False
        self._activeSlotCount = 0
        self._connections: list[tuple[str, Callable[..., None]]] = [
            ("readyReadStandardOutput()", self._readOutput),
            ("finished(int,QProcess::ExitStatus)", self._onFinished),
            ("errorOccurred(QProcess::ProcessError)", self._onError),
        ]
        for signature, slot in self._connections:
            self.process.connect(signature, slot)

    @property
    def isIdle(self) -> bool:
        """Whether it is waiting for a task."""
        return self._isResident and not self._hasEnded and self.client is None

    def createJobDirectory(self) -> Path:
        """Create the directory in which the resident worker expects its next request."""
        directory = Path(f"{self._directoryPrefix}-{self._jobCount}")
        directory.mkdir(mode=0o700)
        self._jobCount += 1
        return directory

    def startResident(self) -> None:
        """Start the resident worker, unless this one is running already."""
        if not self._isResident:
            self._isResident = True
            self.startModule([SERVER_MODULE, self._directoryPrefix])

    def startModule(self, moduleArguments: Sequence[object]) -> None:
        """Start `python -m` with `moduleArguments`."""
        arguments = ["-X", "utf8", "-u", "-m", *map(str, moduleArguments)]
        self.process.start(shutil.which("PythonSlicer") or "PythonSlicer", arguments)

    def readErrorOutput(self) -> str:
        """Return what the process has written to standard error since the previous call."""
        return str(self.process.readAllStandardError().data().decode(errors="replace"))

    def requestExit(self) -> None:
        """Let the process exit, without waiting for it."""
        self._isResident = False
        self.process.closeWriteChannel()

    def terminate(self) -> None:
        """End the process now."""
        self.requestExit()  # kill() may only reach the process's launcher.
        self.process.kill()
        self.process.waitForFinished(_KILL_TIMEOUT_MS)

    def releaseProcess(self) -> bool:
        """Disconnect the process's signals, through which PythonQt keeps this object alive.

        Returns:
            False if the process is running or is emitting a signal, and must therefore be kept.
        """
        if not self._hasEnded or self._activeSlotCount:
            return False
        while self._connections:
            self.process.disconnect(*self._connections.pop())
        return True

    def _notifyClient(self, notify: Callable[[WorkerClient], None]) -> None:
        self._activeSlotCount += 1
        try:
            if self.client:
                notify(self.client)
        finally:
            self._activeSlotCount -= 1

    def _readOutput(self) -> None:
        while self.process.canReadLine():
            line = self.process.readLine().data().decode(errors="replace")
            self._notifyClient(lambda client: client.onOutputLine(line))  # noqa: B023

    def _onError(self, reason: int) -> None:
        if reason == qt.QProcess.FailedToStart:
            self._hasEnded = True
            self._notifyClient(lambda client: client.onStartFailure(self.process.errorString()))

    def _onFinished(self, exitCode: int, exitStatus: int) -> None:
        self._hasEnded = True
        self._readOutput()
        self._notifyClient(lambda client: client.onWorkerExit(exitCode, exitStatus != qt.QProcess.NormalExit))
