"""Bones and their cartilage as signed distance maps, with shafts extrapolated beyond the field of view."""

from dataclasses import dataclass

import numpy as np

from KneeSegLib.core.channels import BONE, BONE_AND_CARTILAGE
from KneeSegLib.core.structures import AXIS_SUPERIOR, BONE_PAIRS, BoneCartilagePair
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.distance_maps import compute_signed_distance, rasterize_distances
from KneeSegLib.geometry.grid import Array, Grid, Region, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.geometry.morphology import extract_largest_component
from KneeSegLib.geometry.resampling import smooth_volume
from KneeSegLib.registration.landmarks import SHAFT_SIGN

_MARGIN_MM = 9.0
_MIN_BONE_VOLUME_MM3 = 200
_TRUNCATION_MARGIN_MM = 6.0  # Labels are often irregular in the last millimeters of a truncated shaft.
_SHAFT_RADIUS_MM = 14.5
_TAPER_LENGTH_MM = 35.0


@dataclass(frozen=True, eq=False)
class BoneDistanceMap:
    """The signed distances of one bone-cartilage pair, defined at every point in space."""

    distance_maps: Volume
    """Signed distances in mm to the bone and to the bone with its cartilage, as two channels."""
    shaft_direction: Array
    """The shaft's displacement beyond the grid, per mm of height; zero for a bone without a shaft."""
    taper_mm: float
    """The total decrease of the shaft's radius beyond the grid, in mm."""

    @property
    def has_cartilage(self) -> bool:
        return bool(
            np.any(self.distance_maps.values[..., BONE] - self.distance_maps.values[..., BONE_AND_CARTILAGE] > 0.6)
        )

    def compute_distances(self, points: Array) -> Array:
        """Return both signed distances in mm at `points` (..., 3), shaped (..., 2)."""
        grid = self.distance_maps.grid
        extra_distance: Array | float = 0.0
        if self.shaft_direction[AXIS_SUPERIOR]:
            end = grid.get_axis_coordinates(AXIS_SUPERIOR)[-1 if self.shaft_direction[AXIS_SUPERIOR] > 0 else 0]
            overshoot = np.maximum(
                (points[..., AXIS_SUPERIOR] - np.float32(end)) * np.float32(self.shaft_direction[AXIS_SUPERIOR]), 0
            )
            points = points - overshoot[..., None] * self.shaft_direction.astype(np.float32)
            extra_distance = np.float32(self.taper_mm) * (1 - np.exp(overshoot / np.float32(-_TAPER_LENGTH_MM)))
        for axis in range(3):
            offset = np.abs(points[..., axis] - np.float32(grid.center[axis]))
            extra_distance = extra_distance + np.maximum(offset - np.float32(grid.high[axis] - grid.center[axis]), 0)
        return np.asarray(interpolate_values(self.distance_maps, points) + np.asarray(extra_distance)[..., None])

    def compute_distance_map(self, grid: Grid) -> Volume:
        """Return both signed distances on `grid`, exact within 4 mm of the surfaces."""
        return rasterize_distances(grid, self.compute_distances, band_width_mm=4)

    def resample_through(self, transform: Affine, grid: Grid, band_width_mm: float) -> Volume:
        """Return both signed distances at `transform` of each point of `grid`, divided by the transform's scale."""
        return rasterize_distances(
            grid, lambda points: self.compute_distances(transform(points)) / transform.scale, band_width_mm
        )

    def sample_surface_points(self, count: int, rng: np.random.Generator, channel: int = BONE) -> Array:
        """Draw up to `count` voxel centers uniformly from those within half a voxel of the surface of `channel`."""
        grid = self.distance_maps.grid
        points = grid.get_mask_points(np.abs(self.distance_maps.values[..., channel]) < grid.spacing.min() / 2)
        return rng.choice(points, min(count, len(points)), replace=False)


BoneDistanceMaps = dict[str, BoneDistanceMap]
"""By bone key. A bone that is not labeled is absent."""


def merge_marrow_lesions(labels: Array) -> Array:
    """Relabel marrow lesions as the bones that contain them."""
    table = np.arange(256, dtype=np.uint8)
    for bone_pair in BONE_PAIRS:
        table[bone_pair.bone.lesion_label] = bone_pair.bone.label
    return np.asarray(table[labels])


def compute_pair_occupancy(labels: Volume, bone_pair: BoneCartilagePair, spacing: float) -> Volume | None:
    """Compute the occupancy of a bone, and of the bone with its cartilage, smoothing the steps between slices.

    Args:
        labels: A label map. Labels outside `bone_pair` are ignored.
        bone_pair: The bone and its cartilage.
        spacing: The output's voxel spacing in mm.

    Returns:
        Both occupancies as channels, cropped around the bone, or None if under 200 mm³ of the bone is labeled.
    """
    return _compute_occupancy(labels, bone_pair, spacing, with_cartilage=True)


def compute_bone_occupancy(labels: Volume, bone_pair: BoneCartilagePair, spacing: float) -> Volume | None:
    """Compute only the bone's channel of `compute_pair_occupancy`."""
    return _compute_occupancy(labels, bone_pair, spacing, with_cartilage=False)


def _compute_occupancy(
    labels: Volume, bone_pair: BoneCartilagePair, spacing: float, with_cartilage: bool
) -> Volume | None:
    bone_mask = labels.values == bone_pair.bone.label
    if np.count_nonzero(bone_mask) * labels.grid.voxel_volume < _MIN_BONE_VOLUME_MM3:
        return None
    region = labels.grid.get_bounding_box(bone_mask, _MARGIN_MM + 3)
    cropped, bone_mask = labels[region], bone_mask[region]
    grid, sigma = cropped.grid.with_spacing(spacing), np.maximum(0.55 * cropped.grid.spacing, 0.55 * spacing)
    bone = smooth_volume(cropped.with_values(bone_mask), sigma, grid)
    if not with_cartilage:
        return bone
    pair = smooth_volume(cropped.with_values(bone_mask | (cropped.values == bone_pair.cartilage.label)), sigma, grid)
    return Volume(np.stack([bone.values, pair.values], axis=-1), grid)


def build_bone_distance_map(fractions: Volume, bone_pair: BoneCartilagePair) -> BoneDistanceMap | None:
    """Build the distance map of the largest component in the two occupancy channels, or None if it has no bone."""
    values = fractions.values
    foreground = values[..., BONE_AND_CARTILAGE] > 0.5
    component = extract_largest_component(foreground)
    bone_mask = component & (values[..., BONE] > 0.5)
    if not bone_mask.any():
        return None
    fractions = fractions.with_values(np.where((foreground & ~component)[..., None], np.float32(0), values))
    region = fractions.grid.get_bounding_box(component, _MARGIN_MM)
    shaft_direction, taper_mm = np.zeros(3), 0.0
    if sign := SHAFT_SIGN.get(bone_pair.key):
        region, shaft_direction, taper_mm = _truncate_shaft(fractions.with_values(bone_mask), region, sign)
    fractions = fractions[region]
    to_bone, to_cartilage = (
        compute_signed_distance(fractions.get_channel(channel)).values for channel in (BONE, BONE_AND_CARTILAGE)
    )
    distance_maps = fractions.with_values(np.stack([to_bone, np.minimum(to_cartilage, to_bone)], -1))
    return BoneDistanceMap(distance_maps, shaft_direction, taper_mm)


def _truncate_shaft(bone_mask: Volume, region: Region, sign: int) -> tuple[Region, Array, float]:
    """Return `region` without the shaft's end, the shaft's direction there, and its remaining taper in mm."""
    spacing = bone_mask.grid.spacing[AXIS_SUPERIOR]
    slice_indices = np.flatnonzero(bone_mask.values.any(axis=(1, 2)))[::sign]
    last = max(len(slice_indices) - 1 - round(_TRUNCATION_MARGIN_MM / spacing), len(slice_indices) // 2)
    end_index, inner_index = int(slice_indices[last]), int(slice_indices[max(last - round(12 / spacing), 0)])
    end_center, inner_center = (np.argwhere(bone_mask.values[index]).mean(axis=0) for index in (end_index, inner_index))
    slope = np.clip((end_center - inner_center) / max(abs(end_index - inner_index), 1), -0.6, 0.6)
    radius_mm = np.sqrt(np.count_nonzero(bone_mask.values[end_index]) / np.pi) * spacing
    extent = (
        slice(region[AXIS_SUPERIOR].start, end_index + 1) if sign > 0 else slice(end_index, region[AXIS_SUPERIOR].stop)
    )
    # Near the joint, part of the slope is due to the metaphyseal flare and not to the shaft's direction.
    direction = np.array([sign, *(0.7 * slope)])
    return (extent, *region[1:]), direction, float(np.clip(0.8 * (radius_mm - _SHAFT_RADIUS_MM), 0, 7))


def build_bone_distance_maps(labels: Volume, spacing: float = 0.7) -> BoneDistanceMaps:
    """Build the distance map of each labeled bone-cartilage pair at `spacing` mm. Other labels are ignored."""
    labels = labels.with_values(merge_marrow_lesions(labels.values))
    occupancies = {bone_pair: compute_pair_occupancy(labels, bone_pair, spacing) for bone_pair in BONE_PAIRS}
    bones = {pair.key: build_bone_distance_map(fractions, pair) for pair, fractions in occupancies.items() if fractions}
    return {key: bone for key, bone in bones.items() if bone}
