"""The module's operations, with no widget. A long one returns a Job, whose `wait()` returns its result."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from KneeSegLib.frontend.api import (
    AUTO,
    InputError,
    PathLike,
    SegmentationError,
    SegmentationMetadata,
    SignOff,
    check_output_directory,
    unpack_image,
)
from KneeSegModule.corrections import CorrectionSession
from KneeSegModule.dependencies import FILES, SEGMENTING, TRAINING, arePackagesInstalled, ensurePackages, ensurePyTorch
from KneeSegModule.jobs import Job, JobPool
from KneeSegModule.parameter_node import REFERENCE_ROLE
from KneeSegModule.scene.colors import UNCERTAINTY_COLORS, getPalette
from KneeSegModule.scene.images import addVolume, getVolumeImage
from KneeSegModule.scene.navigation import jumpToPosition, resetCameras, showScans
from KneeSegModule.scene.nodes import createDisplayNode, createWindowedDisplayNode, isInScene
from KneeSegModule.scene.preview import PreviewDisplay
from KneeSegModule.scene.results import UNCERTAINTY, Result, addResult, findResults, removeResult
from KneeSegModule.scene.scans import createScanPayload
from KneeSegModule.scene.segments import exportSegments
from KneeSegModule.scene.slice_display import ERROR_MODE, SLICE_MODES, STRUCTURE_MODE, SliceDisplay
from KneeSegModule.scene.surface_display import SurfaceDisplay

_UNCERTAINTY_RANGE = (96, 192)  # Of 255. Lower values line every boundary.


class Logic(ScriptedLoadableModuleLogic):
    """The methods that docs/slicer.md shows keep their names and arguments.

    Attributes:
        openDraft: After a knee has failed, adds its labels as a draft. Otherwise None.
        correction: The clicks that can be undone, if any.
    """

    def __init__(self) -> None:
        ScriptedLoadableModuleLogic.__init__(self)
        self.jobs, self.sliceDisplay, self.surfaceDisplay = JobPool(), SliceDisplay(), SurfaceDisplay()
        self.openDraft: Callable[[], Result] | None = None
        self.correction: CorrectionSession | None = None
        scene = slicer.mrmlScene
        self._observerTag = scene.AddObserver(scene.StartCloseEvent, self._onSceneClosing)
        slicer.app.connect("aboutToQuit()", lambda: self.jobs.cancelJobs())

    def cleanup(self) -> None:
        """Cancel all jobs, and stop observing the scene."""
        self.jobs.cancelJobs()
        slicer.mrmlScene.RemoveObserver(self._observerTag)

    def prepareWorker(self) -> None:
        """Start a worker ahead of the first job, unless its packages have yet to be installed."""
        if arePackagesInstalled(SEGMENTING):
            self.jobs.prepareWorker()

    def segment(
        self,
        volume: Any,
        method: str = AUTO,
        model: PathLike | None = None,
        side: str | None = None,
        structures: Sequence[str] | None = None,
        **settings: object,
    ) -> Job:
        """Segment a knee. Earlier results of the volume are replaced, unless they hold the user's work.

        Args:
            volume: A volume node, or a list of series of one knee, which are fused.
            method: The method's name.
            model: A model file. None is the bundled model.
            side: "left" or "right". None detects it.
            structures: The keys of the structures to segment. None is all.
            **settings: The method's settings, by name.

        Returns:
            A job whose result is a Result. It fails if the knee does, and `openDraft` is then set.
        """
        self.openDraft, volumes = None, list(volume) if isinstance(volume, list | tuple) else [volume]
        if len({node.GetTransformNodeID() for node in volumes}) > 1:
            raise InputError(_("The series are under different transforms. Harden these, or use one series."))
        ensurePackages(SEGMENTING)
        request = {
            "scans": [createScanPayload(node) for node in volumes],
            "method": method,
            "model": _getAbsolutePath(model),
            "side": side,
            "structures": None if structures is None else list(structures),
            "settings": {name: value for name, value in settings.items() if value is not None},
        }

        def handleResponse(response: dict[str, Any]) -> Result:
            if response["result"]["facts"]["verdict"] != "failed":
                return self._addSegmentation(volumes, response)
            self.openDraft = lambda: self._addSegmentation(volumes, response)
            reasons = response["result"]["facts"]["reasons"]
            raise SegmentationError(" ".join([_("No trustworthy segmentation."), *reasons]))

        job, preview = self.jobs.runTask("segment", request, handleResponse), PreviewDisplay(volumes[0])
        job.onPreview = lambda payload: preview.showLabels(payload["labels"])
        job.listeners.append(lambda _job: None if job.running else preview.clearLabels())
        return job

    def importLabels(self, node: Any, volume: Any) -> Job:
        """Copy a segmentation or label map node as a Result of `volume`. KneeSeg's own labels keep their verdict."""
        storage = node.GetStorageNode()
        path = (storage and storage.GetFileName()) or ""
        ensurePackages(SEGMENTING, FILES)

        def handleResponse(response: dict[str, Any]) -> Result:
            _checkInScene(volume)
            self.clearOverlays()
            for other in (node, *(result.node for result in findResults(volume))):
                other.SetDisplayVisibility(False)
            showScans(volume)
            result = addResult(volume, response)
            resetCameras()
            return result

        request = {"segments": exportSegments(node, volume), "path": path}
        return self.jobs.runTask("import_labels", request, handleResponse)

    def adopt(self, node: Any, volume: Any) -> Result:
        """Run `importLabels`, and wait for its result."""
        result: Result = self.importLabels(node, volume).wait()
        return result

    def updateSurfaces(self, result: Result, expectsSurfaces: Callable[[], bool] = lambda: True) -> Job:
        """Compare the labels with the automatic ones, and rebuild the surfaces only where they were edited.

        Args:
            result: The result, which may have been edited.
            expectsSurfaces: Returns False while the user has switched the surfaces off.
        """
        ensurePackages(SEGMENTING)
        revision = result.getRevision()

        def handleResponse(response: dict[str, Any]) -> Result:
            result.cacheChecksum(response["checksum"], revision)
            if (
                response["meshes"] is not None
                and expectsSurfaces()
                and result.exists
                and result.getRevision() == revision
            ):
                result.setSurfaces(response["meshes"])
            return result

        request = {"result": result.createPayload(), "build_meshes": expectsSurfaces()}
        return self.jobs.runTask("update_surfaces", request, handleResponse)

    def show(self, result: Result, mode: str, reference: Any = None, colourBlind: bool = False) -> None:
        """Draw `result` in the slice views as "structures", "outlines" or "errors", beside any `reference` node."""
        if mode not in SLICE_MODES:
            raise InputError(f"`mode` must be one of {', '.join(SLICE_MODES)}, got {mode!r}.")
        isCompared = reference is not None and mode != STRUCTURE_MODE
        comparison = self.compareLabels(result, reference, outputs=["overlays"]).wait() if isCompared else None
        self.showSlices(result, mode, colourBlind, comparison, reference)

    def showSlices(
        self, result: Result, mode: str, colorBlind: bool, comparison: Mapping[str, Any] | None, reference: Any
    ) -> None:
        """Do what `show` does, given the result of `compareLabels`, or None if there is no reference."""
        palette = getPalette(colorBlind)
        self.sliceDisplay.setMode(result, STRUCTURE_MODE if mode == ERROR_MODE and not comparison else mode, palette)
        if comparison:
            self.sliceDisplay.showComparison(result, mode, palette, comparison, reference)
        else:
            self.sliceDisplay.clearComparison()

    def showDistances(self, result: Result, reference: Any) -> None:
        """Color the surfaces by their distance from the node `reference`."""
        comparison = self.compareLabels(result, reference, outputs=["distances"]).wait()
        self.surfaceDisplay.showDistances(result, comparison["distances"])

    def showUncertainty(self, result: Result) -> None:
        """Overlay the uncertainty of the automatic result on the slices.

        Raises:
            InputError: If `result` has none, as imported labels do not.
        """
        if (data := result.getAttachment(UNCERTAINTY)) is None:
            raise InputError(_("These labels have no uncertainty. Segment the scan to get it."))
        self.sliceDisplay.showForeground(
            unpack_image(data), result.volume, UNCERTAINTY_COLORS, _UNCERTAINTY_RANGE, _UNCERTAINTY_RANGE[0]
        )

    def clearOverlays(self) -> None:
        """Remove all transient nodes from the views."""
        self.sliceDisplay.clearComparison()
        self.sliceDisplay.clearForeground()
        self.surfaceDisplay.clearModels()

    def createMosaic(self, result: Result, handleTiles: Callable[[list[dict[str, Any]]], Any]) -> Job:
        """Render the acquired slices. `handleTiles` gets each one's PNG `path`, `number` and `center` in LPS mm."""
        ensurePackages(SEGMENTING)
        request = {"scan": getVolumeImage(result.volume), "segments": result.exportSegments()}
        return self.jobs.runTask("mosaic", request, lambda response: handleTiles(response["tiles"]))

    def evaluate(self, result: Result, reference: Any, region: Any = None) -> Job:
        """Score `result` on its own grid. The job's result is the content of `kneeseg evaluate --json`."""
        request = _createComparisonRequest(result, reference, region, ["scores"])
        return self.jobs.runTask("compare", request, lambda response: response["scores"])

    def compareLabels(
        self, result: Result, reference: Any, region: Any = None, outputs: Sequence[str] = ("scores",)
    ) -> Job:
        """Compare `result` with the node `reference`. `outputs` has any of "scores", "overlays" and "distances"."""
        return self.jobs.runTask("compare", _createComparisonRequest(result, reference, region, outputs), dict)

    def goToLargestError(self, result: Result, scores: Mapping[str, Any]) -> None:
        """Center the slice views on the largest surface distance in `scores`."""
        locatedScores = [values for values in scores["structures"].values() if values["largest_at"]]
        if locatedScores:
            jumpToPosition(max(locatedScores, key=lambda values: values["largest"])["largest_at"], result.volume)

    def startCorrection(self, result: Result) -> CorrectionSession:
        """Return the correction session of `result`. It is a new one if anything else has changed the labels."""
        ensurePackages(SEGMENTING)
        if not (self.correction and self.correction.result == result and self.correction.isCurrent):
            self.correction = CorrectionSession(result, self.jobs)
        return self.correction

    def signOff(self, result: Result, reader: str, comment: str = "") -> Job:
        """Record that `reader` has reviewed the current labels today. Any later edit voids the record."""
        signOff = SignOff(reader, comment=comment)
        ensurePackages(SEGMENTING)

        def handleResponse(response: dict[str, Any]) -> Result:
            _checkInScene(result.node)
            result.setSignOff(SegmentationMetadata.from_json(response["metadata"]).sign_off, response["checksum"])
            return result

        request = {"result": result.createPayload(), "reader": signOff.reader, "comment": signOff.comment}
        return self.jobs.runTask("sign_off", request, handleResponse)

    def measure(self, result: Result) -> Job:
        """Measure, and show the thickness on the bones. The job's result is the content of `kneeseg measure --json`."""
        ensurePackages(SEGMENTING)

        def handleResponse(response: dict[str, Any]) -> Any:
            if result.exists:
                self.surfaceDisplay.showThickness(result, response["thickness"])
            return response["measurement"]

        return self.jobs.runTask("measure", {"result": result.createPayload()}, handleResponse)

    def setLandmarks(self, result: Result, landmarks: Mapping[str, tuple[float, float, float]]) -> None:
        """Store the moved morphology landmarks, in LPS mm by name. Measures and exports then use them."""
        result.setMetadata(replace(result.metadata, landmarks=dict(landmarks)))

    def mapRelaxation(
        self,
        echoes: Any,
        result: Result | None = None,
        times: Sequence[float] | None = None,
        quantity: str | None = None,
        dess: Sequence[float] | None = None,
    ) -> Job:
        """Map T2, T2* or T1rho, add the map as a volume, and overlay it on the cartilage and menisci.

        Args:
            echoes: A list of volume nodes, or the path of a DICOM directory or a 4D file.
            result: The knee's labels, which are registered to the echoes. None segments the echoes.
            times: Each echo's time in ms. None reads them from the DICOM headers.
            quantity: "T2", "T2*" or "T1rho". None infers it.
            dess: For two DESS echoes: TR and TE in ms, the flip angle, and the spoiler's area and duration.

        Returns:
            A job whose result has `relaxometry` (the content of `kneeseg relaxometry --json`), `map` (the node),
            `background` (the first echo's node), `overlay` and `flat_maps` (a QPixmap by layer).
        """
        volumes = list(echoes) if isinstance(echoes, list | tuple) else []
        ensurePackages(SEGMENTING, FILES)

        def handleResponse(response: dict[str, Any]) -> dict[str, Any]:
            isLoaded = bool(volumes) and isInScene(volumes[0])
            background = volumes[0] if isLoaded else addVolume(response["first_echo"], _("First echo"))
            name = slicer.mrmlScene.GenerateUniqueName(f"{response['relaxometry']['quantity']} (ms)")
            response |= {"map": addVolume(response["map"], name), "background": background}
            response["map"].SetAndObserveTransformNodeID(background.GetTransformNodeID())
            response["flat_maps"] = {layer: qt.QPixmap(path) for layer, path in response["flat_maps"].items()}
            createDisplayNode(background)
            createWindowedDisplayNode(response["map"], response["range_ms"])
            showScans(background)
            self.showRelaxation(response)
            return response

        request = {
            "scans": [createScanPayload(node) for node in volumes],
            "path": None if volumes else _getAbsolutePath(echoes),
            "result": result and result.createPayload(),
            "times": times and list(times),
            "quantity": quantity,
            "dess": dess and list(dess),
        }
        return self.jobs.runTask("relaxometry", request, handleResponse)

    def showRelaxation(self, relaxation: Mapping[str, Any]) -> None:
        """Overlay the result of `mapRelaxation` on the slices."""
        title = f"{relaxation['relaxometry']['quantity']}\n(ms)"
        self.sliceDisplay.showForeground(
            relaxation["overlay"], relaxation["background"], relaxation["colors"], relaxation["range_ms"], 0.01, title
        )

    def export(self, result: Result, directory: PathLike, case: str = "") -> Job:
        """Write the labels, report, table and surfaces into a new subdirectory, whose path is the job's result."""
        check_output_directory(Path(directory))
        ensurePackages(SEGMENTING, FILES)
        candidates = (Path(directory, f"KneeSeg-export-{number}").absolute() for number in count(1))
        outputDirectory = next(path for path in candidates if not path.exists())
        request = {
            "result": result.createPayload(),
            "scan": createScanPayload(result.volume),
            "case": case,
            "output_directory": str(outputDirectory),
        }
        return self.jobs.runTask("export", request, lambda _response: outputDirectory)

    def train(self, source: PathLike, output: PathLike, method: str = AUTO, reference: str = "") -> Job:
        """Train with a fifth of the subjects held out. The job's result is the content of `kneeseg train --json`."""
        packages = ensurePyTorch() if method == AUTO else None
        ensurePackages(SEGMENTING, FILES, TRAINING)
        job = self.jobs.createCommandJob()
        jsonPath = job.directory / "training.json"
        flags = _formatFlags(method=method, reference=reference, hold_out=True, json=jsonPath, packages=packages)
        arguments = ["train", _getAbsolutePath(source), "-o", _getAbsolutePath(output), *flags]
        return job.startCommand(arguments, lambda: json.loads(jsonPath.read_bytes()))

    def batch(
        self, source: PathLike, output: PathLike, method: str = AUTO, model: PathLike | None = None, **settings: object
    ) -> Job:
        """Run `kneeseg batch`. The job's result is the path `output`."""
        ensurePackages(SEGMENTING, FILES)
        flags = _formatFlags(method=method, model=_getAbsolutePath(model), **settings)
        arguments = ["batch", _getAbsolutePath(source), "-o", _getAbsolutePath(output), *flags]
        return self.jobs.createCommandJob().startCommand(arguments, lambda: Path(output))

    def updateBatch(self, directory: PathLike) -> Job:
        """Run `kneeseg update`. The job's result is the path `directory`."""
        ensurePackages(SEGMENTING, FILES)
        arguments = ["update", _getAbsolutePath(directory)]
        return self.jobs.createCommandJob().startCommand(arguments, lambda: Path(directory))

    def _addSegmentation(self, volumes: Sequence[Any], response: Mapping[str, Any]) -> Result:
        volume, self.openDraft = volumes[response["best_index"]], None
        _checkInScene(volume)
        self.clearOverlays()
        reference = self.getParameterNode().GetNodeReference(REFERENCE_ROLE)
        for previous in (result for node in volumes for result in findResults(node)):
            if previous.volume is volume and previous.node is not reference and previous.isReplaceable():
                removeResult(previous)
            else:
                previous.node.SetDisplayVisibility(False)
        volumeByPlane = {plane: volumes[index] for plane, index in response["index_by_plane"].items()}
        showScans(volume, {plane: node for plane, node in volumeByPlane.items() if isInScene(node)})
        result = addResult(volume, response["result"])
        resetCameras()
        return result

    def _onSceneClosing(self, *_event: object) -> None:
        self.openDraft = self.correction = None
        self.jobs.cancelJobs(sceneOnly=True)
        self.clearOverlays()


def _checkInScene(node: Any) -> None:
    if not isInScene(node):
        raise InputError(_("{name} was removed from the scene.").format(name=node.GetName()))


def _createComparisonRequest(result: Result, reference: Any, region: Any, outputs: Sequence[str]) -> dict[str, Any]:
    ensurePackages(SEGMENTING)
    return {
        "result": result.createPayload(),
        "reference": exportSegments(reference, result.volume, result.getGeometry()),
        "region": region and getVolumeImage(region),
        "outputs": list(outputs),
    }


def _formatFlags(**options: object) -> list[str]:
    """Format command-line options. Those that are None or empty are left out."""
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif value not in (None, ""):
            flags.append(f"--{flag}={value}")
    return flags


def _getAbsolutePath(path: PathLike | None) -> str | None:
    return os.path.abspath(path) if path else None
