"""Segment one volume, or fuse several."""

from dataclasses import replace
from typing import Any

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.progress import scale_progress
from KneeSegLib.core.settings import settings_for
from KneeSegLib.frontend.payloads import pack_image
from KneeSegLib.frontend.results import encode_result
from KneeSegLib.frontend.scans import read_scan_payload
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.io.scans import InputImage
from KneeSegLib.io.segments import LabelMap
from KneeSegLib.pipeline.result import FINE_SPACING_MM, Segmentation
from KneeSegLib.pipeline.segment import segment
from KneeSegLib.quality_control.uncertainty import compute_uncertainty_image


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return the `result`, the `best_index` among the request's `scans`, and the `index_by_plane` of fused ones."""
    context.progress(0, "Reading the scan")
    sources, notes = _read_scans(request["scans"])
    segmentation = segment(
        list(sources.values()),
        method=request["method"],
        model=request["model"],
        side=request["side"],
        settings=settings_for(request["method"], **request["settings"]),
        structures=request["structures"],
        draft=True,
        progress=scale_progress(context.progress, 0.05, 0.8),
        preview=lambda labels: context.publish_preview({"labels": labels}),
    )
    context.progress(0.8, "Building the surfaces")
    usages = {index: usage for index, usage in zip(sources, segmentation.series, strict=True) if usage.is_used}
    is_fused = len(usages) > 1
    output_spacing = min(FINE_SPACING_MM, segmentation.acquisition.slice_spacing) if is_fused else None
    if notes or is_fused:  # A copy computes its labels again.
        segmentation = replace(segmentation, notes=[*segmentation.notes, *notes], output_spacing=output_spacing)
    best_last = sorted(usages, key=lambda index: (usages[index].is_best, -usages[index].slice_spacing))
    return {
        "result": encode_segmentation(segmentation),
        "best_index": best_last[-1],
        "index_by_plane": {usages[index].plane: index for index in best_last if is_fused},
    }


def encode_segmentation(segmentation: Segmentation) -> dict[str, Any]:
    """Return the payload of `segmentation`, with its uncertainty."""
    label_map, output = LabelMap(segmentation.labels, segmentation.metadata), segmentation.pipeline_result
    steps = {"uncertainty": lambda: pack_image(compute_uncertainty_image(output.prediction, output.scan.orientation))}
    return encode_result(label_map, segmentation.facts(), segmentation.subvoxel, steps)


def _read_scans(scans: list[dict[str, Any]]) -> tuple[dict[int, InputImage], list[str]]:
    """Return the readable scans by index, and a note on each other one. The first must be readable."""
    sources, notes = {0: read_scan_payload(scans[0])}, []
    for index, scan in enumerate(scans[1:], 1):
        try:
            sources[index] = read_scan_payload(scan)
        except InputError as error:
            notes.append(f"A ticked series was left out. {error.shareable_message}")
    return sources, notes
