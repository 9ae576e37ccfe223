"""The verdict in words, the ranked locations to check, and the sign-off."""

from collections.abc import Mapping
from typing import Any

from slicer.i18n import tr as _

from KneeSegModule.logic import Logic
from KneeSegModule.panels.job_status import JobStatusController, setLabelText
from KneeSegModule.parameter_node import bindUserSetting
from KneeSegModule.scene.navigation import jumpToPosition
from KneeSegModule.scene.results import Result

VERDICT_COLORS = {"ok": "#d9f0df", "review": "#ffe9c2", "failed": "#fbd9d6", "": "#eeeeee"}


def getVerdictText(verdict: str) -> str:
    """Return the display text of "ok", "review", "failed" or ""."""
    texts = {"ok": _("no problem detected"), "review": _("needs review"), "failed": _("failed")}
    return str(texts.get(verdict, _("no verdict")))


class VerdictPanel:
    """The frame under the Segment button."""

    def __init__(self, ui: Any, logic: Logic) -> None:
        self._ui, self._logic = ui, logic
        self._result: Result | None = None
        self._locations: list[dict[str, Any]] = []
        self.status = JobStatusController(ui, "signOff", self.updateWidgets)
        bindUserSetting("reader", ui.readerEdit, "text")
        ui.locationButton.connect("clicked()", lambda: self.stepLocation(1))
        ui.locationList.connect("itemClicked(QListWidgetItem*)", lambda: self.stepLocation(0))
        ui.signOffButton.connect("clicked()", self._onSignOff)

    def setResult(self, result: Result | None) -> None:
        """Show the verdict of `result`, or hide the frame."""
        ui, self._result = self._ui, result
        self.status.cancelJob(silently=True)
        self._locations = result.facts.get("places", []) if result else []
        ui.verdictFrame.visible, ui.commentEdit.text = result is not None, ""
        ui.locationList.clear()
        ui.locationList.addItems([f"{rank}. {item['what']}" for rank, item in enumerate(self._locations, 1)])
        ui.locationList.visible = ui.locationButton.visible = bool(self._locations)
        self.updateWidgets()

    def updateWidgets(self) -> None:
        """Update the text. The edit state and the sign-off appear once a job has compared the labels."""
        ui, result = self._ui, self._result
        if not (result and result.exists):
            return
        summary, isCompared = result.facts, result.hasCachedChecksum()
        verdict, signOff = summary["verdict"], result.getSignOff() if isCompared else None
        title = _("DRAFT: failed the checks") if verdict == "failed" else getVerdictText(verdict).capitalize()
        if verdict == "ok" and {"review", "failed"} & set(result.metadata.structure_verdicts.values()):
            title = _("No problem detected in bone or cartilage")
        lines = _describeVerdict(summary) if verdict else [_("These labels came from elsewhere.")]
        lines += summary.get("import_notes", [])
        if verdict and isCompared:
            isEdited = result.isEdited()
            lines.append(
                _("Edited by a person; the verdict is of the automatic result.") if isEdited else _("Not edited.")
            )
        if signOff:
            title, verdict = _("Reviewed by {reader} on {date}").format(reader=signOff.reader, date=signOff.date), "ok"
            lines = [*filter(None, [signOff.comment]), *lines]
        ui.verdictTitle.text = title
        setLabelText(ui.verdictText, "\n".join([*lines, _("For research use. Not a medical device.")]))
        for label in (ui.verdictTitle, ui.verdictText):
            label.styleSheet = f"color: black; background: {VERDICT_COLORS[verdict]}; padding: 4px"
        ui.signOffButton.enabled = not self.status.running

    def stepLocation(self, offset: int) -> None:
        """Center the slice views on the location `offset` rows from the selected one."""
        if self._result and self._locations:
            currentRow = self._ui.locationList.currentRow
            row = (currentRow + offset if currentRow >= 0 else min(offset, 0)) % len(self._locations)
            self._ui.locationList.setCurrentRow(row)
            jumpToPosition(self._locations[row]["lps_mm"], self._result.volume)

    def _onSignOff(self) -> None:
        if not self._ui.readerEdit.text.strip():
            self.status.setStatusText(_("Enter the reader's name first."))
        elif result := self._result:
            reader, comment = self._ui.readerEdit.text.strip(), self._ui.commentEdit.text.strip()
            self.status.runJob(lambda: self._logic.signOff(result, reader, comment))


def _describeVerdict(summary: Mapping[str, Any]) -> list[str]:
    sides = {"left": _("Left knee."), "right": _("Right knee."), "unknown": _("Side unknown.")}
    verdicts = {tissue: getVerdictText(summary[f"{tissue}_verdict"]) for tissue in ("bone", "cartilage")}
    if (seriesCount := sum(series["used"] for series in summary.get("series", []))) > 1:
        acquisition = _("{count} series fused.").format(count=seriesCount)
    else:
        acquisition = _("Slices {spacing:.2g} mm apart.").format(spacing=summary["slice_spacing_mm"])
    return [
        _("Bone: {bone}. Cartilage: {cartilage}.").format(**verdicts),
        *(f"• {line}" for line in summary["reasons"] + summary["notes"]),
        f"{sides[summary['side']]} {acquisition}",
    ]
