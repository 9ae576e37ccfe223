"""T2, T2* and T1rho: the overlay on the cartilage, the table by region, and the flat maps."""

import re
from typing import Any

from slicer.i18n import tr as _

from KneeSegLib.frontend.api import REGIONS, STRUCTURE_BY_KEY, InputError
from KneeSegModule.jobs import Job
from KneeSegModule.logic import Logic
from KneeSegModule.panels.job_status import JobStatusController, setLabelText
from KneeSegModule.panels.segment import describeVolume
from KneeSegModule.panels.tables import NodeChecklist, PagedTable
from KneeSegModule.scene.nodes import isInScene
from KneeSegModule.scene.results import Result
from KneeSegModule.scene.scans import listScans

_QUANTITIES = (None, "T2", "T2*", "T1rho")
_LAYERS = ("whole", "deep", "superficial")


class RelaxometryPanel:
    """The Relaxometry section. It uses the current result's labels, if there is one."""

    def __init__(self, ui: Any, logic: Logic) -> None:
        self._ui, self._logic = ui, logic
        self._result: Result | None = None
        self._flatMaps: dict[str, Any] = {}
        self.relaxation: dict[str, Any] | None = None
        self.echoes = NodeChecklist(ui.echoList)
        self.status = JobStatusController(ui, "relaxation", self._updateWidgets)
        pages = {_("Time by layer"): (1, 2, 3), _("Voxels"): (4, 5, 6, 7)}
        self._table = PagedTable(ui.relaxationTable, ui.relaxationPageBox, pages)
        ui.quantityBox.addItems([_("Detect"), *_QUANTITIES[1:]])
        ui.layerBox.addItems([_("Whole thickness"), _("Deep layer"), _("Superficial layer")])
        ui.layerBox.connect("currentIndexChanged(int)", lambda _index: self._showFlatMap())
        ui.relaxationButton.connect("clicked()", self._onRun)
        ui.relaxationOverlayBox.connect("toggled(bool)", lambda _checked: self._applyOverlay())
        self.showRelaxation(None)

    def setResult(self, result: Result | None) -> None:
        """Use the labels of `result`, and remove the numbers that came from other labels."""
        self._result = result
        self.status.cancelJob(silently=True)
        self.showRelaxation(None)

    def updateEchoList(self) -> None:
        """List the loaded volumes, keeping their check states."""
        checkedNodes = self.echoes.getCheckedNodes()
        self.echoes.setNodes([(node, describeVolume(node), node in checkedNodes) for node in listScans()])

    def showRelaxation(self, relaxation: dict[str, Any] | None) -> None:
        """Show the result of `Logic.mapRelaxation`, or nothing."""
        ui, self.relaxation = self._ui, relaxation
        ui.relaxationFrame.visible = ui.relaxationOverlayBox.checked = relaxation is not None
        if relaxation is None:
            return
        header, *rows = relaxation["table"]
        names = [_getRegionTitle(name) for name in relaxation["relaxometry"]["regions"]]
        rows = [[name, *(cell.replace(" (", "\n(") for cell in row[1:])] for name, row in zip(names, rows, strict=True)]
        self._table.setRows([header, *rows])
        self._flatMaps = relaxation["flat_maps"]
        self._showFlatMap()
        setLabelText(ui.relaxationNotes, "\n".join(relaxation["relaxometry"]["notes"]))

    def _updateWidgets(self) -> None:
        self._ui.relaxationButton.text = _("Cancel") if self.status.running else _("Map relaxation time")

    def _onRun(self) -> None:
        if self.status.running:
            self.status.cancelJob()
        else:
            self.status.runJob(self._startJob, self.showRelaxation)

    def _startJob(self) -> Job:
        ui, volumes, path = self._ui, self.echoes.getCheckedNodes(), self._ui.echoPath.currentPath.strip()
        if bool(volumes) == bool(path):
            raise InputError(_("Either tick the loaded echoes, or choose their files."))
        times, dess = _parseNumbers(ui.timesEdit.text), _parseNumbers(ui.dessEdit.text)
        return self._logic.mapRelaxation(
            volumes or path, self._result, times, _QUANTITIES[ui.quantityBox.currentIndex], dess
        )

    def _applyOverlay(self) -> None:
        ui = self._ui
        if self.relaxation and ui.relaxationOverlayBox.checked and isInScene(self.relaxation["background"]):
            ui.uncertaintyBox.checked = ui.outlinesBox.checked = False  # Outlines would cover the thin cartilage.
            self._logic.showRelaxation(self.relaxation)
        else:
            ui.outlinesBox.checked = True
            self._logic.sliceDisplay.clearForeground()

    def _showFlatMap(self) -> None:
        if self._flatMaps:
            self._ui.flatMapLabel.setPixmap(self._flatMaps[_LAYERS[self._ui.layerBox.currentIndex]])


def _getRegionTitle(name: str) -> str:
    return STRUCTURE_BY_KEY[name].name if name in STRUCTURE_BY_KEY else REGIONS.get(name, name)


def _parseNumbers(text: str) -> list[float] | None:
    """Parse numbers that are separated by spaces, or by a comma and a space. "10,5" could be one number or two."""
    try:
        return [float(item) for item in re.split(r",?\s+", text.strip())] if text.strip() else None
    except ValueError as error:
        message = _('Enter numbers with spaces between them, as in "10 20.5 30", not "{text}".')
        raise InputError(message.format(text=text)) from error
