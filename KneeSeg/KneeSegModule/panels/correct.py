"""Correction by clicks, and the way to Segment Editor."""

from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from KneeSegLib.frontend.api import STRUCTURES, Structure
from KneeSegModule import application
from KneeSegModule.logic import Logic
from KneeSegModule.panels.job_status import JobStatusController
from KneeSegModule.scene.markups import ClickMarkup, Position
from KneeSegModule.scene.results import Result
from KneeSegModule.scene.segments import matchSegments


class CorrectPanel:
    """The Correct section. Each click is applied at once, and `onCorrected` is then called."""

    def __init__(self, ui: Any, logic: Logic, onCorrected: Callable[[], None]) -> None:
        self._ui, self._logic, self._onCorrected = ui, logic, onCorrected
        self._result: Result | None = None
        self._structures: list[Structure] = []
        self._kind: str | None = None
        self._buttons = {"boundary": ui.boundaryButton, "inside": ui.insideButton, "outside": ui.outsideButton}
        self.markup: ClickMarkup | None = None
        self.status = JobStatusController(ui, "correct", self.updateWidgets)
        self._endTimer = qt.QTimer()  # The markups node must outlive the mouse event that ends place mode.
        self._endTimer.setSingleShot(True)
        self._endTimer.connect("timeout()", lambda: self.setClickKind(None))
        for kind, button in self._buttons.items():
            button.connect("clicked()", self._createKindHandler(kind))
        ui.undoButton.connect("clicked()", self._onUndo)
        ui.editButton.connect("clicked()", self.openSegmentEditor)

    def setResult(self, result: Result | None) -> None:
        """Offer the structures of `result`."""
        self.status.cancelJob(silently=True)
        self.setClickKind(None)
        self._result, self._ui.correctSection.visible = result, result is not None
        presentStructures = matchSegments(result.node).values() if result else ()
        self._structures = [structure for structure in STRUCTURES if structure in presentStructures]
        self._ui.correctStructureBox.clear()
        self._ui.correctStructureBox.addItems([_(structure.name) for structure in self._structures])
        self.updateWidgets()

    def updateWidgets(self) -> None:
        """Update the buttons."""
        session = self._logic.correction
        isCurrent = session is not None and session.result == self._result and session.isCurrent
        self._ui.undoButton.enabled = bool(isCurrent and session and session.clicks)
        for kind, button in self._buttons.items():
            button.checked, button.enabled = kind == self._kind, bool(self._structures)

    def setClickKind(self, kind: str | None) -> None:
        """Take clicks in the views as "boundary", "inside" or "outside" points. None releases the mouse."""
        self._endTimer.stop()
        if self.markup:
            self.markup.removeNodes()
        self.markup, self._kind = None, kind
        if kind and self._result:
            with self.status.reportErrors():
                self._logic.startCorrection(self._result)
                self._logic.prepareWorker()
                self.markup = ClickMarkup(_("Correction"), self._result.volume, self._onClicked, self._onPlacingEnded)
        self.updateWidgets()

    def openSegmentEditor(self) -> None:
        """Open the result in Segment Editor, in the structures' colors."""
        assert self._result
        self._ui.modeBox.currentIndex = self._ui.surfaceBox.currentIndex = 0
        self._ui.outlinesBox.checked = True
        application.openSegmentEditor(self._result.node, self._result.volume)

    def _createKindHandler(self, kind: str) -> Callable[[], None]:
        return lambda: self.setClickKind(None if kind == self._kind else kind)

    def _onPlacingEnded(self) -> None:
        self._endTimer.start(0)

    def _onClicked(self, position: Position) -> None:
        if (result := self._result) and (kind := self._kind):
            key = self._structures[self._ui.correctStructureBox.currentIndex].key
            self.status.runJob(
                lambda: self._logic.startCorrection(result).addClick(position, key, kind),
                lambda _result: self._onCorrected(),
            )

    def _onUndo(self) -> None:
        if session := self._logic.correction:
            if self.markup:
                self.markup.removeLastPoint()
            self.status.runJob(session.undoClick, lambda _result: self._onCorrected())
