"""Adding the further series of a study to the result for its best one."""

from dataclasses import replace

from KneeSegLib.core.constants import AUTO
from KneeSegLib.core.errors import InputError, SegmentationError
from KneeSegLib.core.progress import Progress, iterate_with_progress
from KneeSegLib.core.settings import AutoSettings
from KneeSegLib.core.structures import LATERAL_MENISCUS, MEDIAL_MENISCUS
from KneeSegLib.fusion.series import fuse_predictions
from KneeSegLib.fusion.support import find_unsupported_thickness
from KneeSegLib.fusion.weighting import AlignedSeries
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.pipeline.further_series import SeriesSegmenter
from KneeSegLib.pipeline.result import Segmentation
from KneeSegLib.quality_control.base_visibility import is_base_hidden
from KneeSegLib.quality_control.tolerances import MAX_THICKNESS_ERROR


def fuse_series(result: Segmentation, progress: Progress) -> Segmentation:
    """Fuse the further scans of a study into `result`. Its grades stay those of the best scan.

    Args:
        result: The result for the best scan alone. The other scans of its `series` are tried, unless they have failed.
        progress: Receives the fraction done and the stage.
    """
    output, updated, aligned = result.pipeline_result, list(result.series), []
    to_lps = output.scan.orientation.to_lps
    segmenter = (
        SeriesSegmenter(output, result.model, result.settings) if isinstance(result.settings, AutoSettings) else None
    )
    indices = [index for index, usage in enumerate(result.series) if usage.is_used and not usage.is_best]
    for index in iterate_with_progress(indices, progress, "Adding a series"):
        usage = updated[index]
        try:
            if not segmenter:
                raise SegmentationError(f"only the {AUTO} method fuses series")
            if {usage.source.side, result.source.side} == {"left", "right"}:
                raise SegmentationError("its header states the other side")
            series = segmenter.segment_series(usage.source)
        except (InputError, SegmentationError) as error:
            updated[index] = replace(
                usage, reason=str(error) if isinstance(error, SegmentationError) else "it is empty"
            )
            continue
        aligned.append(series)
        series_to_lps = series.scan.orientation.to_lps
        transforms = {key: series_to_lps @ transform @ to_lps.inverse() for key, transform in series.transforms.items()}
        updated[index] = replace(usage, transforms=transforms)
    if not aligned:
        return replace(result, series=tuple(updated))
    progress(0.95, "Fusing the series")
    best = AlignedSeries(
        output.scan, output.prediction, result.acquisition, dict.fromkeys(output.prediction.fractions, Affine())
    )
    additional = tuple(series.get_registered_acquisition(to_lps) for series in aligned)
    prediction = fuse_predictions(best, aligned)
    # The contrast is judged by the menisci, so it is unknown in a series without them.
    clear_series = [
        series
        for series in (best, *aligned)
        if series.prediction.unpaired.keys() & {MEDIAL_MENISCUS.key, LATERAL_MENISCUS.key}
        and not is_base_hidden(series.scan, series.prediction)
    ]
    withheld_thickness = find_unsupported_thickness(
        prediction.fractions, [best, *aligned], result.verdict.withheld_thickness, MAX_THICKNESS_ERROR, clear_series
    )
    withheld_thickness = {key: reason for key, reason in withheld_thickness.items() if key in result.structure_keys}
    return replace(
        result,
        verdict=replace(result.verdict, withheld_thickness=withheld_thickness),
        series=tuple(updated),
        acquisition=replace(result.acquisition, additional=additional),
        pipeline_result=replace(output, prediction=prediction),
    )
