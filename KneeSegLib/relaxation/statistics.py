"""Statistics of a relaxation map by region and layer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from KneeSegLib.geometry.grid import Array
from KneeSegLib.morphometry.region_labels import REGION_LABELS
from KneeSegLib.relaxation.maps import RelaxationMap, VoxelStatus

LAYERS = ("whole", "deep", "superficial")
MIN_VOXEL_COUNT = 5
"""The number of used voxels below which a layer has counts but no times."""
# A tenth of fluid lengthens a cartilage voxel's T2 by more than 10 ms, so only nearly pure voxels are used.
_PURE_FRACTION = 0.99
MIN_TISSUE_FRACTION = 0.9
"""The mean fraction of its own tissue in the used voxels, below which a layer has counts but no times."""
_MIN_USED_FRACTION, _MIN_USED_COUNT = 0.15, 15


@dataclass(frozen=True)
class LayerStatistics:
    """The times of the used voxels of one layer of one region, and the counts of the excluded ones.

    Attributes:
        poor_fit_count: Includes voxels without enough signal.
        partial_volume_count: Voxels with a valid fit that also contain another tissue.
        tissue_fraction: The mean fraction of the used voxels that is the region's tissue.
    """

    mean_ms: float | None
    sd_ms: float | None
    median_ms: float | None
    voxel_count: int
    poor_fit_count: int
    fluid_count: int
    partial_volume_count: int
    tissue_fraction: float | None

    def to_dict(self) -> dict[str, float | None]:
        """Return the stored form."""
        return {
            "mean_ms": self.mean_ms,
            "sd_ms": self.sd_ms,
            "median_ms": self.median_ms,
            "voxels": self.voxel_count,
            "excluded_poor_fit": self.poor_fit_count,
            "excluded_fluid": self.fluid_count,
            "excluded_partial_volume": self.partial_volume_count,
            "tissue_fraction": self.tissue_fraction,
        }


def compute_region_statistics(
    relaxation_map: RelaxationMap, region_labels: Array, tissue_fractions: Array
) -> dict[str, dict[str, LayerStatistics]]:
    """Summarize a map by the name of each region that has voxels, then by layer.

    Args:
        relaxation_map: The fit.
        region_labels: The values of REGION_LABELS, shaped like the map.
        tissue_fractions: The result of `compute_tissue_fractions`.
    """
    mask = region_labels > 0
    labels, fractions = region_labels[mask], tissue_fractions[mask]
    times, status = relaxation_map.time_ms[mask], relaxation_map.status[mask]
    statistics = {}
    for region, layers in REGION_LABELS.items():
        masks = {layer: np.isin(labels, values) for layer, values in layers.items()}
        if masks["whole"].any():
            strata = [mask for layer, mask in masks.items() if layer != "whole"] or [masks["whole"]]
            weights = compute_voxel_weights(status, fractions, strata)
            statistics[region] = {
                layer: summarize_voxels(times[mask], status[mask], weights[mask], fractions[mask])
                for layer, mask in masks.items()
            }
    return statistics


def compute_voxel_weights(status: Array, tissue_fractions: Array, strata: Sequence[Array]) -> Array:
    """Weight the pure, valid voxels of each stratum, or its purest ones if few are pure. Other voxels get 0.

    A stratum's weights sum to its voxel count, so that the whole thickness does not lean toward the layer that has
    more pure voxels.
    """
    weights = np.zeros(len(status))
    for mask in strata:
        is_valid = mask & (status == VoxelStatus.VALID)
        if valid_count := int(np.count_nonzero(is_valid)):
            min_count = min(max(math.ceil(_MIN_USED_FRACTION * valid_count), _MIN_USED_COUNT), valid_count)
            threshold = min(_PURE_FRACTION, np.sort(tissue_fractions[is_valid])[-min_count])
            is_used = is_valid & (tissue_fractions >= threshold)
            weights[is_used] = np.count_nonzero(mask) / np.count_nonzero(is_used)
    return weights


def summarize_voxels(times_ms: Array, status: Array, weights: Array, tissue_fractions: Array) -> LayerStatistics:
    """Summarize the voxels that have these times, VoxelStatus values, weights and fractions, all shaped (voxels,)."""
    is_used = weights > 0
    used_count, valid_count, fluid_count = (
        int(np.count_nonzero(mask)) for mask in (is_used, status == VoxelStatus.VALID, status == VoxelStatus.FLUID)
    )
    counts = used_count, len(status) - valid_count - fluid_count, fluid_count, valid_count - used_count
    if used_count < MIN_VOXEL_COUNT:
        return LayerStatistics(None, None, None, *counts, None)
    if (tissue_fraction := round(float(tissue_fractions[is_used].mean()), 3)) < MIN_TISSUE_FRACTION:
        return LayerStatistics(None, None, None, *counts, tissue_fraction)
    order = np.argsort(times_ms[is_used])
    times, weights = times_ms[is_used][order].astype(float), weights[is_used][order]
    mean, sd = np.average(times, weights=weights), np.sqrt(np.cov(times, aweights=weights))
    median = np.interp(weights.sum() / 2, np.cumsum(weights) - weights / 2, times)
    mean_ms, sd_ms, median_ms = np.round([mean, sd, median], 2).tolist()
    return LayerStatistics(mean_ms, sd_ms, median_ms, *counts, tissue_fraction)


def format_statistics_table(regions: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> list[list[str]]:
    """Format the `regions` of the JSON output as a header row and one row for each region."""

    def format_layer(layer: Mapping[str, Any] | None) -> str:
        return f"{layer['mean_ms']:.1f} ({layer['sd_ms']:.1f})" if layer and layer["mean_ms"] is not None else "-"

    count_keys = ("voxels", "excluded_partial_volume", "excluded_fluid", "excluded_poor_fit")
    header = ["Region", *(f"{layer.title()}, ms (SD)" for layer in LAYERS), "Voxels used", "Mixed", "Fluid", "Poor fit"]
    return [header] + [
        [
            name.replace("_", " "),
            *(format_layer(layers.get(layer)) for layer in LAYERS),
            *(str(layers["whole"][key]) for key in count_keys),
        ]
        for name, layers in regions.items()
    ]
