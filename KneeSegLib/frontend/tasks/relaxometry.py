"""Map the relaxation time from loaded volumes or from files."""

from pathlib import Path
from typing import Any

from PIL import Image

from KneeSegLib.core.errors import InputError
from KneeSegLib.frontend.results import SceneResult
from KneeSegLib.frontend.scans import copy_dicom_files
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.pipeline.relaxometry import relaxometry
from KneeSegLib.relaxation.signal_models import DessParameters
from KneeSegLib.relaxation.statistics import format_statistics_table
from KneeSegLib.report.color_scales import TIME_SCALES

_FLAT_MAP_SIZE_PX, _FLAT_MAP_MARGIN_PX = 122, 6
_DESS_VALUE_COUNT = 5


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Fit the `scans` or the files at `path`, with the labels of `result` if there is one."""
    dess = request["dess"]
    if dess and len(dess) != _DESS_VALUE_COUNT:
        raise InputError(f"`dess` must be TR, TE, the flip angle and the spoiler's area and duration, got {dess}.")
    relaxation = relaxometry(
        request["path"] or _get_echoes(request["scans"], context.directory),
        labels=request["result"] and SceneResult.from_payload(request["result"]).label_map.image,
        times=request["times"],
        quantity=request["quantity"],
        dess=DessParameters(*dess) if dess else None,
        progress=context.progress,
    )
    scale, summary, flat_maps = TIME_SCALES[relaxation.protocol.quantity], relaxation.to_dict(), {}
    for layer, values in relaxation.reference_maps.items():
        flat_maps[layer] = str(context.directory / f"{layer}.png")
        _join_images(list(scale.render_maps(values).values())).save(flat_maps[layer])
    return {
        "relaxometry": summary,
        "table": format_statistics_table(summary["regions"]),
        "map": relaxation.map,
        "overlay": relaxation.cartilage_map,
        "first_echo": relaxation.protocol.echoes[0].source.image,
        "colors": scale.colors,
        "range_ms": (scale.low, scale.high),
        "flat_maps": flat_maps,
    }


def _get_echoes(scans: list[dict[str, Any]], work_directory: Path) -> Any:
    """Prefer the DICOM files, which have the echo times, and whose echoes Slicer may have interleaved."""
    if all(scan["dicom_files"] for scan in scans):
        return copy_dicom_files(sorted({file for scan in scans for file in scan["dicom_files"]}), work_directory)
    return [scan["image"] for scan in scans]


def _join_images(images: list[Image.Image]) -> Image.Image:
    row = Image.new("RGB", (_FLAT_MAP_SIZE_PX * max(len(images), 1), _FLAT_MAP_SIZE_PX), "white")
    for index, image in enumerate(images):
        image.thumbnail((_FLAT_MAP_SIZE_PX - 2 * _FLAT_MAP_MARGIN_PX,) * 2, Image.Resampling.LANCZOS)
        left, top = ((_FLAT_MAP_SIZE_PX - length) // 2 for length in image.size)
        row.paste(image, (index * _FLAT_MAP_SIZE_PX + left, top))
    return row
