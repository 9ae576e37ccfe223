"""The stages that all methods share: leg selection, orientation search and prediction."""

from collections.abc import Callable
from dataclasses import dataclass

import SimpleITK as sitk

from KneeSegLib.core.errors import NO_KNEE_MESSAGE, SegmentationError
from KneeSegLib.core.progress import Progress, ignore_progress, scale_progress
from KneeSegLib.core.settings import Settings
from KneeSegLib.core.structures import Side
from KneeSegLib.methods.registry import Method, get_method
from KneeSegLib.models.model import Model
from KneeSegLib.pipeline.preview import build_preview_labels
from KneeSegLib.prediction.prediction import LocalizationResult, Prediction
from KneeSegLib.preprocessing.bilateral import select_leg
from KneeSegLib.preprocessing.normalization import Scan
from KneeSegLib.preprocessing.orientation_search import rank_rotations


@dataclass(frozen=True, eq=False)
class PipelineResult:
    """The output of the stages, in the anatomical frame of `scan`.

    Attributes:
        scan: The selected leg, in its true orientation.
        prediction: The method's prediction.
        is_reoriented: Whether the header's orientation was overruled.
    """

    scan: Scan
    prediction: Prediction
    is_reoriented: bool


def run_pipeline(
    scan: Scan,
    method_name: str,
    model: Model,
    settings: Settings,
    side: Side = "unknown",
    progress: Progress = ignore_progress,
    search_orientations: bool = True,
    preview: Callable[[sitk.Image], None] | None = None,
) -> PipelineResult:
    """Apply a method to a normalized scan.

    Args:
        scan: One knee or both.
        method_name: One of METHODS.
        model: A model that has this method.
        settings: This method's settings.
        side: The knee to select if the scan shows both.
        progress: Receives the fraction done and the stage.
        search_orientations: Try rotations of the scan if the model fits poorly.
        preview: Receives approximate bones once the model fits well, if the method has a classifier for them.

    Raises:
        InputError: If the scan shows both knees and `side` is "unknown".
        SegmentationError: If no knee is found.
    """
    method, scan = get_method(method_name), select_leg(scan, side)
    progress(0, "Finding the knee")
    oriented_scan, localization = scan, method.locate_knee(scan, model, settings)
    if search_orientations and localization.fit.correlation < method.MIN_FIT_CORRELATION:
        progress(0.2, "Trying other orientations")
        oriented_scan, localization = _find_best_orientation(scan, localization, method, model, settings)
    if preview and localization.coarse_probabilities and localization.fit.correlation >= method.MIN_FIT_CORRELATION:
        preview(build_preview_labels(localization.coarse_probabilities, oriented_scan.orientation))
    prediction = method.predict_segmentation(
        oriented_scan, model, settings, scale_progress(progress, 0.35, 0.92), localization
    )
    if not prediction.fractions:
        raise SegmentationError(NO_KNEE_MESSAGE)
    progress(0.92, "Checking the result")
    return PipelineResult(oriented_scan, prediction, oriented_scan is not scan)


def _find_best_orientation(
    scan: Scan, localization: LocalizationResult, method: Method, model: Model, settings: Settings
) -> tuple[Scan, LocalizationResult]:
    coarse_scan, best_scan = scan.downsample(1.5), scan
    # The header is overruled only by a fit that is good in itself and clearly better.
    min_correlation = max(method.MIN_FIT_CORRELATION - 0.05, 1 - 0.75 * (1 - localization.fit.correlation))
    for rotation in rank_rotations(
        lambda rotation: method.score_orientation(coarse_scan.reorient(*rotation), model), count=3
    ):
        rotated_scan = scan.reorient(*rotation)
        candidate = method.locate_knee(rotated_scan, model, settings)
        if candidate.fit.correlation > min_correlation:
            best_scan, localization, min_correlation = rotated_scan, candidate, candidate.fit.correlation
    return best_scan, localization
