"""`segment`: from the scans of a knee to labels, with a verdict."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import SimpleITK as sitk

from KneeSegLib.core.constants import AUTO
from KneeSegLib.core.errors import InputError, KneeSegError, SegmentationError
from KneeSegLib.core.progress import Progress, ignore_progress, scale_progress
from KneeSegLib.core.settings import Settings, settings_for
from KneeSegLib.core.structures import Side, select_structures
from KneeSegLib.core.threads import preload_in_background
from KneeSegLib.core.types import PathLike, Spacing
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.io.image_metadata import is_side_ambiguous
from KneeSegLib.io.limits import check_voxel_count
from KneeSegLib.io.scan_ranking import rank_scans
from KneeSegLib.io.scans import InputImage
from KneeSegLib.io.study import StudySource, read_study
from KneeSegLib.methods.registry import preload_method
from KneeSegLib.models.model import Model, resolve_model
from KneeSegLib.pipeline.result import Segmentation
from KneeSegLib.pipeline.series_usage import SeriesUsage, describe_series_usage
from KneeSegLib.pipeline.stages import run_pipeline
from KneeSegLib.preprocessing.acquisition import describe_scan_acquisition
from KneeSegLib.preprocessing.normalization import preprocess_image
from KneeSegLib.preprocessing.orientation_search import REORIENTED_NOTE
from KneeSegLib.quality_control.assessment import assess_segmentation
from KneeSegLib.quality_control.laterality import resolve_laterality

_MIN_OUTPUT_SPACING_MM, _MAX_OUTPUT_SPACING_MM = 0.2, 5.0


def segment(
    scan: StudySource,
    *,
    method: str = AUTO,
    model: Model | PathLike | None = None,
    side: Side | None = None,
    settings: Settings | None = None,
    draft: bool = False,
    echo: int | None = None,
    series: int | None = None,
    series_number: int | None = None,
    spacing: Spacing | None = None,
    structures: Iterable[str | int] | None = None,
    output_spacing: float | None = None,
    progress: Progress = ignore_progress,
    preview: Callable[[sitk.Image], None] | None = None,
) -> Segmentation:
    """Segment a knee MRI.

    Args:
        scan: An image file, a SimpleITK image, or a DICOM directory, file, DICOMDIR or zip; or a list of them
            that show one knee at one visit. The scans of a list, and the usable series of a DICOM study, are fused.
            `echo`, `series`, `series_number` and `spacing` each restrict a study to one series.
        method: "auto", "deformation-model" or "random-forest".
        model: A model or its path. None is the bundled one.
        side: "left" or "right". It selects the knee in a scan of both, and overrides the detected side.
        settings: The result of `settings_for(method, ...)`.
        draft: Return a failed result instead of raising.
        echo: The echo or volume to use, counted from 1.
        series: The position of a DICOM series in the list of series, counted from 1.
        series_number: The SeriesNumber of a DICOM series.
        spacing: Replaces the header's spacing, in mm along the file's axes (i, j, k).
        structures: The keys or labels of the structures to keep. None keeps all. The choice changes no voxel of a
            structure that is kept.
        output_spacing: The isotropic spacing of the labels, from 0.2 to 5 mm. None is the best scan's grid.
        progress: Receives the fraction done and the stage.
        preview: Receives approximate, unchecked labels of the bones, for display while the rest is computed.

    Returns:
        The labels, with the side and the verdict.

    Raises:
        InputError: If the scan, the model or an argument is invalid.
        SegmentationError: If no knee is found, or the verdict is "failed" and `draft` is False.
    """
    default_settings, model = settings_for(method), resolve_model(model)
    if settings and type(settings) is not type(default_settings):
        raise InputError(f"The {method} method takes {type(default_settings).__name__}, not {type(settings).__name__}.")
    if side not in (None, "left", "right", "unknown"):
        raise InputError(f"`side` must be left or right, got {side!r}.")
    structure_keys = resolve_structure_keys(structures, model.get_structure_keys(method))
    validate_output_spacing(output_spacing)
    with preload_in_background(lambda: preload_method(method, model)):
        sources = read_study(scan, echo=echo, series=series, series_number=series_number, spacing=spacing)
    if output_spacing:
        sizes = (ImageOrientation.from_image(source.image).with_spacing(output_spacing).size for source in sources)
        check_voxel_count(max(map(math.prod, sizes)), f"At `output_spacing={output_spacing}` the label map")
    request = _Request(
        method, model, settings or default_settings, side or "unknown", structure_keys, output_spacing, preview
    )

    best_fraction = 0.92 if len(sources) == 1 else 0.5
    result = _segment_best_scan(sources, request, scale_progress(progress, 0.08, best_fraction))
    if len(sources) > 1 and result.verdict.overall != "failed":
        from KneeSegLib.pipeline.study import fuse_series

        result = fuse_series(result, scale_progress(progress, best_fraction, 0.92))
    result.notes.extend(describe_series_usage(result.series))
    progress(0.92, "Labelling the scan's voxels")
    facts = result.facts()  # This computes the labels, which are cached.
    if result.verdict.overall == "failed" and not draft:
        advice = "Check that the scan is a knee MRI; `draft` keeps the labels for correcting by hand."
        raise SegmentationError(f"No trustworthy segmentation. {' '.join(result.verdict.reasons)} {advice}", facts)
    return result


@dataclass(frozen=True, eq=False)
class _Request:
    """The validated arguments of `segment`."""

    method: str
    model: Model
    settings: Settings
    side: Side
    structure_keys: tuple[str, ...]
    output_spacing: float | None
    preview: Callable[[sitk.Image], None] | None


def resolve_structure_keys(structures: Iterable[str | int] | None, available_keys: list[str]) -> tuple[str, ...]:
    if structures is None:
        return tuple(available_keys)
    available = select_structures(available_keys)
    names = [str(item).strip().lower() for item in ([structures] if isinstance(structures, str | int) else structures)]
    key_by_name = {name: item.key for item in available for name in (item.key, str(item.label))}
    if (unknown_names := [name for name in names if name not in key_by_name]) or not names:
        choices = ", ".join(f"{item.key} ({item.label})" for item in available)
        raise InputError(f"`structures` must list some of this model's structures: {choices}. Got {unknown_names}.")
    return tuple(item.key for item in select_structures(key_by_name[name] for name in names))


def _segment_best_scan(sources: list[InputImage], request: _Request, progress: Progress) -> Segmentation:
    """Segment the best scan that does not fail. If all do, return or raise the outcome of the best one."""
    usages, outcomes = [SeriesUsage(source) for source in sources], list[Segmentation | KneeSegError]()
    ranking = rank_scans([source.image for source in sources])
    for index in ranking:
        try:
            result = _segment_scan(sources[index], request, progress)
        except SegmentationError as error:
            outcomes.append(error)
        else:
            if result.verdict.overall != "failed":
                usages[index] = result.series[0]
                return replace(result, series=tuple(usages))
            outcomes.append(result)
        usages[index] = SeriesUsage(sources[index], reason="it could not be segmented")
    if isinstance(outcome := outcomes[0], KneeSegError):
        raise outcome
    usages[ranking[0]] = outcome.series[0]
    return replace(outcome, series=tuple(usages))


def _segment_scan(source: InputImage, request: _Request, progress: Progress) -> Segmentation:
    method, model = request.method, request.model
    scan = preprocess_image(source.image)
    output = run_pipeline(scan, method, model, request.settings, request.side, progress, preview=request.preview)
    acquisition, config = describe_scan_acquisition(source.image, output.scan), model.get_method_config(method)
    verdict = assess_segmentation(output.scan, output.prediction, config, acquisition, request.structure_keys)
    is_side_detectable = not (output.is_reoriented or is_side_ambiguous(source.image) or verdict.overall == "failed")
    detected_side = output.prediction.fit.side if is_side_detectable else "unknown"
    side = resolve_laterality(verdict, detected_side, verdict.is_side_confident, request.side, source.side)
    notes = source.notes + [REORIENTED_NOTE] * output.is_reoriented
    if acquisition.slice_spacing > max(source.image.GetSpacing()):
        notes.append(f"The scan was interpolated from slices about {acquisition.slice_spacing:.2g} mm apart.")
    return Segmentation(
        side=side,
        verdict=verdict,
        notes=notes,
        method=method,
        settings=request.settings,
        model=model,
        source=source,
        acquisition=acquisition,
        pipeline_result=output,
        structure_keys=request.structure_keys,
        output_spacing=request.output_spacing,
        series=(SeriesUsage(source, is_best=True),),
    )


def validate_output_spacing(output_spacing: float | None) -> None:
    """Raise InputError if `output_spacing`, in mm, is given and out of range."""
    if output_spacing is not None and not _MIN_OUTPUT_SPACING_MM <= output_spacing <= _MAX_OUTPUT_SPACING_MM:
        limits = f"{_MIN_OUTPUT_SPACING_MM:g} to {_MAX_OUTPUT_SPACING_MM:g}"
        raise InputError(f"`output_spacing` must be from {limits} mm, got {output_spacing}.")
