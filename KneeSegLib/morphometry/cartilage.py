"""Cartilage measures by region."""

import numpy as np

from KneeSegLib.core.structures import BoneCartilagePair
from KneeSegLib.geometry.grid import Volume
from KneeSegLib.morphometry.bone_surface import BoneSurface
from KneeSegLib.morphometry.nomenclature import THICKNESS_ARRAY_NAME

RegionMeasures = dict[str, float | None]
"""By the names in UNITS. None where a measure is withheld or undefined."""


def measure_regions(labels: Volume, bone_pair: BoneCartilagePair, surface: BoneSurface) -> dict[str, RegionMeasures]:
    """Return the measures of each plate and subregion of one bone, in the units of UNITS; none without cartilage."""
    points = labels.grid.get_mask_points(labels.values == bone_pair.cartilage.label)
    if not len(points):
        return {}
    thickness = surface.mesh.point_data[THICKNESS_ARRAY_NAME]
    voxel_indices = surface.find_region_indices(points)
    measures = {}
    for name, mask in surface.regions.masks.items():
        areas = surface.subchondral_areas * mask[surface.region_indices]
        total_area, covered_area, thickness_integral = areas.sum(), areas[thickness > 0].sum(), areas @ thickness
        values = {
            "VC": np.count_nonzero(mask[voxel_indices]) * labels.grid.voxel_volume,
            "tAB": total_area / 100,
            "cAB": covered_area / 100,
            "dAB": 100 * (1 - covered_area / total_area) if total_area else None,
            "ThCtAB": thickness_integral / total_area if total_area else None,
            "ThCcAB": thickness_integral / covered_area if covered_area else None,
        }
        measures[name] = {key: None if value is None else round(float(value), 4) for key, value in values.items()}
    return measures
