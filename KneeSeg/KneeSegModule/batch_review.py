"""Reviewing a batch's cases in the scene."""

from typing import Any

from slicer.i18n import tr as _

from KneeSegLib.frontend.api import CaseDirectory, Decision, InputError, PathLike, Worklist
from KneeSegModule import dependencies
from KneeSegModule.jobs import Job
from KneeSegModule.logic import Logic
from KneeSegModule.scene.images import addVolume
from KneeSegModule.scene.navigation import resetCameras, showScans
from KneeSegModule.scene.nodes import createWindowedDisplayNode, isInScene, removeNode
from KneeSegModule.scene.results import Result, addResult, findResults, removeResult


class BatchReview:
    """One case is in the scene at a time. Its edits are saved as a correction before another is opened."""

    def __init__(self, logic: Logic, batchDirectory: PathLike) -> None:
        dependencies.ensurePackages(dependencies.SEGMENTING, dependencies.FILES)
        self.logic, self.worklist, self.index = logic, Worklist(batchDirectory), 0
        self.volume: Any = None
        self._savedChecksum = ""

    @property
    def case(self) -> CaseDirectory:
        return self.worklist.cases[self.index]

    @property
    def result(self) -> Result | None:
        """The case's latest result. Segmenting the case again in the panel counts as an edit."""
        results = findResults(self.volume) if isInScene(self.volume) else []
        return results[-1] if results else None

    def openCase(self, index: int, reader: str = "") -> Job | None:
        """Close the current case and load the one at `index`. A case without a segmentation needs no job."""
        self.closeCase(reader)
        self.index = index % len(self.worklist.cases)
        if not self.case.state.metadata:
            return None
        request = {"batch_directory": str(self.worklist.batch.path.absolute()), "code": self.case.code}
        return self.logic.jobs.runTask("load_case", request, self._addCase)

    def closeCase(self, reader: str) -> None:
        """Save any edits in the name of `reader`, and remove the case from the scene."""
        self.saveEdits(reader)
        self.logic.clearOverlays()
        for result in findResults(self.volume):
            removeResult(result)
        removeNode(self.volume)
        self.volume = None

    def saveEdits(self, reader: str) -> bool:
        """Store the labels as a correction by `reader` if they have changed, and return whether they had."""
        if not (result := self.result) or result.getChecksum() == self._savedChecksum:
            return False
        self.worklist.record(self.case, "corrected", reader, result.getLabels())
        self._savedChecksum = result.getChecksum()
        return True

    def recordDecision(self, decision: Decision, reader: str) -> None:
        """Store `decision`. Accepting edited labels stores them as a correction."""
        if decision == "accepted" and not self.result:
            raise InputError(_("Open a case first."))
        if not self.saveEdits(reader) or decision == "excluded":
            self.worklist.record(self.case, decision, reader)

    def _addCase(self, response: dict[str, Any]) -> Result:
        self.volume = addVolume(response["scan"], self.case.code)
        createWindowedDisplayNode(self.volume, response["window"])
        showScans(self.volume)
        result, self._savedChecksum = addResult(self.volume, response["result"]), response["result"]["checksum"]
        resetCameras()
        return result
