"""Volumes of bones, menisci and ligaments."""

from typing import TypedDict

import numpy as np

from KneeSegLib.core.structures import STRUCTURES, Structure
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.label_counts import count_labels
from KneeSegLib.morphometry.coverage import Coverage
from KneeSegLib.registration.landmarks import SHAFT_SIGN

_MAX_PROBE_COUNT = 10_000


class StructureVolume(TypedDict):
    """A structure's volume, as the JSON output stores it. `volume_mm3` is None if it is withheld."""

    volume_mm3: int | None
    cut_by_field_of_view: bool


def measure_volumes(labels: Volume, coverage: Coverage, contact_mask: Array | None) -> dict[Structure, StructureVolume]:
    """Return the volume of each labeled structure except cartilage, which is measured by region.

    Args:
        labels: The label map in the anatomical frame.
        coverage: What was acquired.
        contact_mask: Voxels in or beside unrecognized segments. The volume of a structure with any is withheld.
    """
    volumes = {}
    counts = count_labels(labels.values)
    contested_labels = () if contact_mask is None else np.unique(labels.values[contact_mask])
    for structure in STRUCTURES:
        if structure.tissue == "cartilage" or not counts[structure.label]:
            continue
        volume = round(counts[structure.label] * labels.grid.voxel_volume)
        # A long bone's shaft never ends within a scan of the knee, even where its label stops short of the border.
        is_long_bone = structure.is_bone and (structure.parent or structure.key) in SHAFT_SIGN
        volumes[structure] = StructureVolume(
            volume_mm3=None if structure.label in contested_labels else volume,
            cut_by_field_of_view=is_long_bone or _is_truncated(structure.label, labels, coverage),
        )
    return volumes


def _is_truncated(label: int, labels: Volume, coverage: Coverage) -> bool:
    """Return whether a neighbor of a voxel with `label` was not acquired."""
    grid = labels.grid
    indices = np.column_stack(np.unravel_index(np.flatnonzero(labels.values == label), grid.shape))
    if indices.min() == 0 or np.any(indices.max(axis=0) + 1 == grid.shape):
        return True
    points = grid.origin + indices[:: 1 + len(indices) // _MAX_PROBE_COUNT] * grid.spacing
    offsets = np.vstack([np.diag(grid.spacing), -np.diag(grid.spacing)])
    return not coverage.contains_points((points[:, None] + offsets).reshape(-1, 3)).all()
