"""Correction by clicks, with undo."""

from collections.abc import Sequence
from typing import Any

from slicer.i18n import tr as _

from KneeSegLib.frontend.api import InputError
from KneeSegModule.jobs import Job, JobPool
from KneeSegModule.scene.results import SUBVOXEL, Result


class CorrectionSession:
    """A sequence of clicks on one result. Every update applies all of them to the labels as they were at the start.

    Attributes:
        clicks: The `position` in LPS mm, `structure` key and `kind` of each click, including those being applied.
    """

    def __init__(self, result: Result, jobs: JobPool) -> None:
        self.result = result
        self.clicks: list[dict[str, Any]] = []
        self._jobs, self._initialPayload = jobs, result.createPayload()
        self._revision = result.getRevision()
        self._appliedClicks: list[dict[str, Any]] = []
        self._changedKeys: list[str] = []
        self._job: Job | None = None

    @property
    def isCurrent(self) -> bool:
        """Whether the labels have not been changed by anything else, such as Segment Editor."""
        return self.result.exists and self.result.getRevision() == self._revision

    def addClick(self, position: Sequence[float], structure: str, kind: str) -> Job:
        """Apply one more click. It is discarded if the job fails."""
        return self._applyClicks([*self.clicks, {"position": list(position), "structure": structure, "kind": kind}])

    def undoClick(self) -> Job:
        """Remove the latest click."""
        return self._applyClicks(self.clicks[:-1])

    def _applyClicks(self, clicks: list[dict[str, Any]]) -> Job:
        previousJob, self._job = self._job, None
        if previousJob:
            previousJob.cancel()
        request = {"result": self._initialPayload, "clicks": clicks, "stale_keys": self._changedKeys}
        job = self._jobs.runTask("correct", request, self._applyResponse)
        job.listeners.append(self._onJobChanged)
        if job.running:
            self._job, self.clicks = job, clicks
        return job

    def _applyResponse(self, response: dict[str, Any]) -> Result:
        if not self.isCurrent:
            raise InputError(_("The labels were edited while the click was being applied. Click again."))
        self.result.setLabels(response["labels"], response["checksum"])
        if self.result.hasSurfaces():
            self.result.setSurfaces(response["meshes"], response["changed_keys"])
        self.result.setAttachment(SUBVOXEL, response["subvoxel"])
        self._appliedClicks, self._changedKeys = self.clicks, response["changed_keys"]
        self._revision = self.result.getRevision()
        return self.result

    def _onJobChanged(self, job: Job) -> None:
        if job is self._job and not job.running:
            self.clicks = self._appliedClicks
