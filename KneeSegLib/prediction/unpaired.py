"""The maps of the structures outside the bone-cartilage pairs: menisci, fibula and ligaments."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from KneeSegLib.core.channels import BONE, BONE_AND_CARTILAGE
from KneeSegLib.core.structures import (
    AXIS_LEFT,
    LATERAL_MENISCUS,
    MEDIAL_MENISCUS,
    TIBIA,
    UNPAIRED_STRUCTURES,
    Structure,
)
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.deformation.fit import PartFit
from KneeSegLib.geometry.grid import Array, Grid, Volume, create_enclosing_grid
from KneeSegLib.geometry.morphology import label_connected_components
from KneeSegLib.geometry.resampling import resample_linear

_MIN_VOLUME_MM3 = 200.0
"""About a sixth of a small ligament or meniscus. Less is a fragment, and the structure counts as not found."""
_MIN_COMPONENT_FRACTION = 0.15
_MARGIN_MM = 2.0


def get_class_name(structure: Structure, class_names: Collection[str]) -> str | None:
    """Return the class that covers `structure`: its own, or that of its tissue, as for both menisci."""
    return next((name for name in (structure.key, structure.tissue) if name in class_names), None)


def _average_class(sources: Sequence[Mapping[str, Volume]], structure: Structure) -> Volume | None:
    """Average the sources that have a class for `structure`, on the first one's grid, around what any finds."""
    volumes = [source[name] for source in sources if (name := get_class_name(structure, source))]
    masks = [(volume.grid, volume.values > 127) for volume in volumes]
    if not (boxes := [grid[grid.get_bounding_box(mask, _MARGIN_MM)] for grid, mask in masks if mask.any()]):
        return None
    box = create_enclosing_grid(boxes, float(volumes[0].grid.spacing[0]))
    grid = volumes[0].grid[volumes[0].grid.get_region(box.low, box.high)]
    if not min(grid.shape):
        return None
    total = sum(resample_linear(volume, grid, zero_outside=True).values for volume in volumes)
    return Volume(np.rint(total / len(volumes)).astype(np.uint8), grid)


def extract_unpaired(
    sources: Sequence[Mapping[str, Volume]], keys: Collection[str], part_fits: dict[str, PartFit]
) -> dict[str, Volume]:
    """Extract the uint8 probabilities of the unpaired structures among `keys`, without those that are not found.

    Args:
        sources: Each network's probabilities from 0 to 255 by class name, the finest first. They are averaged.
        keys: The structures to extract.
        part_fits: The fitted bones, whose tibia tells medial from lateral.
    """

    def extract_structure(structure: Structure) -> Volume | None:
        if not (volume := _average_class(sources, structure)):
            return None
        if structure in (MEDIAL_MENISCUS, LATERAL_MENISCUS):
            if TIBIA.key not in part_fits:
                return None
            is_medial = _compute_medial_mask(part_fits[TIBIA.key], volume.grid)
            volume = volume.with_values(volume.values * (is_medial == (structure is MEDIAL_MENISCUS)))
        return _remove_fragments(volume)

    structures = [structure for structure in UNPAIRED_STRUCTURES if structure.key in keys]
    volumes = zip(structures, map_in_threads(extract_structure, structures), strict=True)
    return {structure.key: volume for structure, volume in volumes if volume}


def _compute_medial_mask(tibia_fit: PartFit, grid: Grid) -> Array:
    """Split `grid` at the sagittal plane midway across the plateau. The reference is a right knee."""
    reference = tibia_fit.model.reference.distance_maps
    is_plateau = (reference.values[..., BONE_AND_CARTILAGE] < 0) & (reference.values[..., BONE] > 0)
    lefts = reference.grid.get_mask_points(is_plateau if is_plateau.any() else reference.values[..., BONE] < 0)[
        :, AXIS_LEFT
    ]
    to_reference = tibia_fit.pose.inverse()
    first, second, third = np.ix_(
        *(to_reference.matrix[AXIS_LEFT, axis] * grid.get_axis_coordinates(axis) for axis in range(3))
    )
    return np.asarray(first + second > (lefts.min() + lefts.max()) / 2 - to_reference.translation[AXIS_LEFT] - third)


def _remove_fragments(volume: Volume) -> Volume | None:
    """Remove small components. Thick slices and tears can split a structure, so the others stay."""
    components = label_connected_components(volume.values > 127)
    sizes = np.bincount(components.ravel(), minlength=2)[1:]
    large_count = np.count_nonzero(sizes >= _MIN_COMPONENT_FRACTION * sizes[0])
    if sizes[:large_count].sum() * volume.grid.voxel_volume < _MIN_VOLUME_MM3:
        return None
    values = volume.values * (components <= large_count)
    return volume.with_values(values)[volume.grid.get_bounding_box(values > 127, _MARGIN_MM)]
