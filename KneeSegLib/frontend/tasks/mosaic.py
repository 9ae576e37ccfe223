"""Render a scan's acquired slices with the outlines of its labels."""

from typing import Any

import numpy as np
import SimpleITK as sitk
from PIL import Image

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import AXIS_SUPERIOR, STRUCTURES
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.geometry.grid import Array
from KneeSegLib.geometry.orientation import reorient_to_anatomical
from KneeSegLib.io.label_maps import read_label_map
from KneeSegLib.io.label_resampling import resample_labels

MAX_TILE_COUNT, TILE_SIZE_PX = 32, 150
_MARGIN_MM = 6.0


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return `tiles` of `scan` and `segments`: each one's PNG `path`, slice `number` from 1, and `center` in LPS mm."""
    context.progress(0, "Rendering the slices")
    image = request["scan"]
    image = sitk.VectorIndexSelectionCast(image, 0) if image.GetNumberOfComponentsPerPixel() > 1 else image
    scan, orientation = reorient_to_anatomical(image)
    labels, _ = reorient_to_anatomical(resample_labels(read_label_map(request["segments"]).image, image))
    if not labels.values.any():
        raise InputError("The segments are empty, so there is no outline to show.")
    is_anisotropic = scan.grid.spacing.max() > 1.05 * np.median(scan.grid.spacing)
    axis = int(np.argmax(scan.grid.spacing)) if is_anisotropic else orientation.order.index(0)
    region = labels.grid.get_bounding_box(labels.values, _MARGIN_MM)
    scan, labels = scan[region], labels[region]
    window = np.quantile(scan.values[::2, ::2, ::2], [0.005, 0.998])
    extent = np.delete(scan.grid.spacing * scan.grid.shape, axis)
    size = tuple(np.maximum(np.rint(extent * TILE_SIZE_PX / extent.max()), 1).astype(int).tolist()[::-1])
    indices, tiles = np.flatnonzero(np.moveaxis(labels.values, axis, 0).any(axis=(1, 2))), []
    for index in indices[np.unique(np.linspace(0, len(indices) - 1, MAX_TILE_COUNT).round().astype(int))]:
        row_step = 1 if axis == AXIS_SUPERIOR else -1  # Superior, or else anterior, is at the top.
        planes = (np.take(volume.values, index, axis)[::row_step] for volume in (scan, labels))
        path, center = context.directory / f"tile-{index}.png", scan.grid.center.copy()
        _render_tile(*planes, window=window, size=size).save(path)
        center[axis] = scan.grid.get_axis_coordinates(axis)[index]
        position = orientation.to_lps(center).tolist()
        number = image.TransformPhysicalPointToIndex(position)[2 - orientation.order[axis]] + 1
        tiles.append({"path": str(path), "number": number, "center": position})
    return {"tiles": tiles}


def _render_tile(intensities: Array, labels: Array, *, window: Array, size: tuple[int, ...]) -> Image.Image:
    gray_values = (255 * np.interp(intensities, window, (0, 1)) ** 0.8).astype(np.uint8)
    pixels = np.array(Image.fromarray(gray_values).resize((size[0], size[1]), Image.Resampling.BILINEAR).convert("RGB"))
    labels = np.array(Image.fromarray(labels).resize((size[0], size[1]), Image.Resampling.NEAREST))
    padded = np.pad(labels, 1, mode="edge")
    is_edge = (np.stack([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]) != labels).any(
        axis=0
    )
    for structure in STRUCTURES:
        pixels[is_edge & (labels == structure.label)] = np.multiply(structure.color, 255)
    return Image.fromarray(pixels)
