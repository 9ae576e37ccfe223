"""Checks that a label map's values mean what the registry says they mean."""

import numpy as np

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import (
    FEMUR,
    LATERAL_MENISCUS,
    MEDIAL_MENISCUS,
    STRUCTURE_BY_KEY,
    STRUCTURES,
    TIBIA,
    Structure,
)
from KneeSegLib.geometry.distance_maps import compute_distance_to_mask
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.morphology import erode_mask
from KneeSegLib.geometry.resampling import resample_nearest

MAPPING_ADVICE = "If the numbers mean other things in this file, say so with `label_map`."

_SPACING_MM = 1.5
_MIN_VOXEL_COUNT = 16
_MIN_BONE_RADIUS_MM, _MAX_SOFT_TISSUE_RADIUS_MM = 6.0, 12.0
_MIN_BONE_DISTANCE_MM = 4.0
_MAX_PARENT_DISTANCE_MM = {"cartilage": 6.0, "meniscus": 12.0, "ligament": 30.0, "bone": 30.0}
_MAX_MENISCUS_LENGTH_MM = 60.0  # In 35 real label maps, one meniscus spans up to 54 mm and both at least 66 mm.


def check_label_anatomy(labels: Volume) -> None:
    """Check the thickness of each structure and its distance to the bones. The orientation does not matter.

    Raises:
        InputError: If a label cannot be the structure that it stands for, as with OAI-ZIB's 5, which is cartilage.
    """
    if not labels.values.any():
        return
    cropped = labels[labels.grid.get_bounding_box(labels.values, 0)]
    coarse = resample_nearest(cropped, cropped.grid.with_spacing(_SPACING_MM))
    masks = {structure: coarse.values == structure.label for structure in STRUCTURES}
    masks = {structure: mask for structure, mask in masks.items() if np.count_nonzero(mask) >= _MIN_VOXEL_COUNT}
    bones = [structure for structure in masks if structure.is_bone]
    distance_maps = {bone: compute_distance_to_mask(coarse.with_values(masks[bone])) for bone in bones}
    for structure, mask in masks.items():
        region = coarse.grid.get_bounding_box(mask, 0)
        is_truncated = _is_at_border(coarse.grid[region], labels.grid)
        distances = {bone: float(np.mean(values[mask])) for bone, values in distance_maps.items() if bone != structure}
        problem = _check_position(structure, distances, is_truncated) or _check_thickness(
            structure, mask[region], is_truncated
        )
        if problem:
            raise InputError(
                f"Label {structure.label} should be the {structure.name.lower()}, but {problem}. {MAPPING_ADVICE}"
            )


def _is_at_border(region: Grid, bounds: Grid) -> bool:
    return bool(min((region.low - bounds.low).min(), (bounds.high - region.high).min()) < _SPACING_MM)


def _check_position(structure: Structure, distances: dict[Structure, float], is_truncated: bool) -> str:
    """Describe what is wrong with the mean `distances` (mm) from a structure to the other bones, or return ""."""
    if not distances:
        return ""
    nearest_bone, parent = min(distances, key=distances.__getitem__), STRUCTURE_BY_KEY.get(structure.parent or "")
    is_on_nearest_bone = distances[nearest_bone] < _MIN_BONE_DISTANCE_MM
    if structure.is_bone and is_on_nearest_bone:
        # What the field of view leaves of a bone can be a thin cap, close to the bone that it articulates with.
        if not (is_truncated and nearest_bone == (parent or FEMUR.bone)):
            return f"it lies on the {nearest_bone.key}"
    elif parent in distances and distances[parent] > _MAX_PARENT_DISTANCE_MM[structure.tissue]:
        return f"it lies on the {nearest_bone.key}" if is_on_nearest_bone else f"it is too far from the {parent.key}"
    elif structure.tissue == "cartilage" and parent not in distances and distances[nearest_bone] < 2.5:
        return f"it lies on the {nearest_bone.key}"
    return ""


def _check_thickness(structure: Structure, mask: Array, is_truncated: bool) -> str:
    def contains_radius(radius_mm: float) -> bool:
        return bool(erode_mask(mask, round(radius_mm / _SPACING_MM)).any())

    if structure in (FEMUR.bone, TIBIA.bone) and not is_truncated and not contains_radius(_MIN_BONE_RADIUS_MM):
        return "it is as thin as cartilage"
    return "it is as thick as a bone" if not structure.is_bone and contains_radius(_MAX_SOFT_TISSUE_RADIUS_MM) else ""


def has_merged_menisci(labels: Volume) -> bool:
    """Return whether the medial meniscus's label covers both menisci, as it does in several public data sets."""
    mask = labels.values == MEDIAL_MENISCUS.label
    if np.count_nonzero(mask) < _MIN_VOXEL_COUNT or np.any(labels.values == LATERAL_MENISCUS.label):
        return False
    points = labels.grid.get_mask_points(mask)
    long_axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    return bool(np.ptp(np.quantile(points @ long_axis, [0.002, 0.998])) > _MAX_MENISCUS_LENGTH_MM)
