"""Running a batch, and reviewing its cases."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from KneeSegLib.frontend.api import INDEX_FILE, Decision
from KneeSegModule.batch_review import BatchReview
from KneeSegModule.jobs import Job
from KneeSegModule.logic import Logic
from KneeSegModule.panels.job_status import JobStatusController, setLabelText
from KneeSegModule.panels.options import OptionsPanel
from KneeSegModule.parameter_node import bindUserSetting
from KneeSegModule.scene.results import Result


class CohortPanel:
    """The Batch and review section. `onResultAdded` is called with each case that is opened."""

    def __init__(self, ui: Any, logic: Logic, options: OptionsPanel, onResultAdded: Callable[[Result], None]) -> None:
        self._ui, self._logic, self._options, self._onResultAdded = ui, logic, options, onResultAdded
        self.review: BatchReview | None = None
        self._areTablesStale = False
        self.status = JobStatusController(ui, "batch", self._updateWidgets)
        self.caseStatus = JobStatusController(ui, "case", self._updateWidgets)
        self.updateStatus = JobStatusController(ui, "update", self._updateWidgets)
        bindUserSetting("batchFolder", ui.batchOutputPath, "currentPath")
        ui.batchReaderEdit.text = ui.readerEdit.text
        ui.batchReaderEdit.connect("textChanged(QString)", lambda text: _mirrorText(text, ui.readerEdit))
        ui.readerEdit.connect("textChanged(QString)", lambda text: _mirrorText(text, ui.batchReaderEdit))
        for pathEdit in (ui.batchSourcePath, ui.batchOutputPath):
            pathEdit.connect("currentPathChanged(QString)", lambda _path: self._updateWidgets())
        ui.batchButton.connect("clicked()", self._onRun)
        ui.worklistButton.connect("clicked()", lambda: self.caseStatus.runJob(self._openWorklist, onResultAdded))
        ui.nextButton.connect("clicked()", lambda: self._stepCase(1))
        ui.previousButton.connect("clicked()", lambda: self._stepCase(-1))
        ui.acceptButton.connect("clicked()", lambda: self._stepCase(1, "accepted"))
        ui.excludeButton.connect("clicked()", lambda: self._stepCase(1, "excluded"))
        self._updateWidgets()

    def saveEdits(self) -> None:
        """Store the open case's edits, before the scene closes or Slicer quits."""
        if self.review:
            self.review.saveEdits(self._ui.readerEdit.text.strip() or _("(no name)"))

    def _updateWidgets(self) -> None:
        ui, running, review = self._ui, self.status.running, self.review
        ui.batchButton.text = _("Cancel") if running else _("Run batch")
        hasPaths = bool(ui.batchSourcePath.currentPath and ui.batchOutputPath.currentPath)
        ui.batchButton.enabled = running or (hasPaths and not self.updateStatus.running)
        ui.worklistButton.enabled = bool(ui.batchOutputPath.currentPath) and not running
        ui.worklistFrame.visible = review is not None
        ui.worklistFrame.enabled = not running and not self.caseStatus.running
        if review is None:
            return
        ui.acceptButton.enabled = review.result is not None
        setLabelText(ui.caseLabel, _describeCase(review))
        if self._areTablesStale and not self.updateStatus.running and not running:
            self._areTablesStale = False
            self.updateStatus.runJob(lambda: self._logic.updateBatch(review.worklist.batch.path))

    def _onRun(self) -> None:
        if self.status.running:
            self.status.cancelJob()
            return
        source, output = self._ui.batchSourcePath.currentPath, self._ui.batchOutputPath.currentPath
        message = _("Finished. The overview is {index}").format(index=Path(output, INDEX_FILE))
        self.status.runJob(
            lambda: self._logic.batch(source, output, **self._options.getMethodArguments()),
            lambda _directory: self.status.setStatusText(message),
        )

    def _openWorklist(self) -> Job | None:
        self.caseStatus.cancelJob(silently=True)
        if self.review:
            self.review.closeCase(self._ui.readerEdit.text)
        self.review = BatchReview(self._logic, self._ui.batchOutputPath.currentPath)
        return self.review.openCase(0)

    def _stepCase(self, offset: int, decision: Decision | None = None) -> None:
        def openNextCase() -> Job | None:
            assert self.review
            reader = self._ui.readerEdit.text
            if decision:
                self.review.recordDecision(decision, reader)
            self._areTablesStale |= bool(decision) or self.review.saveEdits(reader)
            return self.review.openCase(self.review.index + offset, reader)

        self.caseStatus.runJob(openNextCase, self._onResultAdded)


def _mirrorText(text: str, lineEdit: Any) -> None:
    if lineEdit.text != text:
        lineEdit.text = text


def _describeCase(review: BatchReview) -> str:
    case, cases = review.case, review.worklist.cases
    heading = _("{code}: case {number} of {count}; {reviewedCount} reviewed.").format(
        code=case.code,
        number=review.index + 1,
        count=len(cases),
        reviewedCount=sum(bool(other.review) for other in cases),
    )
    decision = ""
    if record := case.review:
        decision = _("{decision} by {reader}, {date}.").format(
            decision=record.decision.capitalize(), reader=record.reader or _("(no name)"), date=record.date
        )
    return "\n".join(filter(None, [heading, decision, case.state.error]))
