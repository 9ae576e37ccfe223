"""The rule for a cartilage defect: a connected area that has lost over half of the thickness of its surroundings.

`measure` applies it to a bone's mesh, and the verdict to samples of the prediction. It needs neither SciPy nor VTK.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from KneeSegLib.geometry.distance_maps import compute_distance_to_mask
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.geometry.morphology import to_mask_image
from KneeSegLib.geometry.resampling import smooth_volume

RIM_WIDTH_MM = 4.0
"""A healthy plate's edge can lie this far inside the reference's."""
_MAX_REMAINING_FRACTION = 0.5
_DENUDED_THICKNESS_MM = 0.3
_MIN_ENCLOSED_FRACTION = 0.75
_MIN_DENUDED_AREA_MM2 = 3.0
_MIN_PARTIAL_DEPTH_MM, _MIN_PARTIAL_AREA_MM2 = 1.0, 15.0
_NEIGHBORHOOD_SIGMA_MM, _NEIGHBORHOOD_SPACING_MM = 5.0, 3.0
_BELOW_MEAN_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class SurfaceSamples:
    """Points on a bone's surface, on and around its cartilage plates.

    Attributes:
        points: Shaped (n, 3), in mm.
        spacing_mm: Neighboring points are at most this far apart along each axis.
        areas: The area in mm2 that each point represents, or 0 if it was not acquired or no cartilage is expected.
        thickness: The cartilage's thickness in mm.
        reference_thickness: That of the model's reference, or 0 where no cartilage is expected.
    """

    points: Array
    spacing_mm: float
    areas: Array
    thickness: Array
    reference_thickness: Array


@dataclass(frozen=True)
class DefectPatch:
    """One defect. `center_index` is the sample at the center of its deepest part, which `depth_mm` is missing from."""

    center_index: int
    is_full_thickness: bool
    area_mm2: float
    depth_mm: float


class _CellIndex:
    """Neighborhood operations on scattered points, through the grid cells that contain them."""

    def __init__(self, points: Array, bounds: Grid, spacing_mm: float) -> None:
        self.grid = bounds.with_spacing(spacing_mm)
        self.is_inside = self.grid.contains_points(points)
        cells = ((points - self.grid.low) / spacing_mm).astype(np.intp)
        self.indices = np.ravel_multi_index(cells.T, self.grid.shape, mode="clip")

    def _rasterize_mask(self, mask: Array) -> Array:
        cells = np.zeros(self.grid.shape, bool)
        cells.flat[self.indices[mask & self.is_inside]] = True
        return cells

    def compute_distances(self, mask: Array) -> Array:
        """Return each point's distance in mm to the points in `mask`."""
        return np.asarray(compute_distance_to_mask(Volume(self._rasterize_mask(mask), self.grid)).flat[self.indices])

    def label_components(self, mask: Array) -> Array:
        """Return each point's connected component of `mask`, from 1, and 0 outside `mask`."""
        components = sitk.ConnectedComponent(to_mask_image(self._rasterize_mask(mask)), True)
        return np.asarray(sitk.GetArrayViewFromImage(components).flat[self.indices] * (mask & self.is_inside))

    def compute_smoothed_sum(self, values: Array) -> Array:
        """Return the Gaussian-weighted sum of `values` around each cell."""
        sums = np.bincount(self.indices, values, int(np.prod(self.grid.shape))).reshape(self.grid.shape)
        return smooth_volume(Volume(sums, self.grid), _NEIGHBORHOOD_SIGMA_MM).values


def detect_defects(samples: SurfaceSamples, min_area_mm2: float = 10.0) -> Iterator[DefectPatch]:
    """Yield the defects of which `min_area_mm2` is enclosed by cartilage, or lies well inside its expected area."""
    points, areas, thickness = samples.points, samples.areas, samples.thickness
    is_expected, is_denuded = areas > 0, thickness < _DENUDED_THICKNESS_MM
    if not (is_expected & ~is_denuded).any():
        return
    low, high = points[is_expected].min(axis=0), points[is_expected].max(axis=0)
    bounds = Grid.from_bounds(low - RIM_WIDTH_MM, high + RIM_WIDTH_MM, samples.spacing_mm)
    cells = _CellIndex(points, bounds, samples.spacing_mm)
    expected_thickness = _predict_thickness(samples, bounds)
    is_thinned = thickness < _MAX_REMAINING_FRACTION * expected_thickness
    components = cells.label_components(is_denuded)
    is_enclosed = np.bincount(components, is_expected) > _MIN_ENCLOSED_FRACTION * np.bincount(components)
    is_interior = (is_enclosed[components] & (components > 0)) | (
        cells.compute_distances(samples.reference_thickness == 0) > RIM_WIDTH_MM
    )
    is_core = is_thinned & is_interior
    if areas @ is_core < min_area_mm2:
        return
    # A defect that reaches the rim must not continue along it.
    components = cells.label_components(is_thinned & (cells.compute_distances(is_core) < RIM_WIDTH_MM))
    for component in np.flatnonzero(np.bincount(components, areas * is_core)[1:] >= min_area_mm2) + 1:
        indices = np.flatnonzero(components == component)
        deepest = indices[is_denuded[indices]]
        is_full_thickness = bool(areas[deepest].sum() >= _MIN_DENUDED_AREA_MM2)
        if not is_full_thickness:
            deepest = indices[thickness[indices] <= np.quantile(thickness[indices], 0.25)]
        depth_mm = float(np.average(expected_thickness[deepest] - thickness[deepest], weights=areas[deepest]))
        area_mm2 = float(areas[indices].sum())
        if is_full_thickness or (depth_mm >= _MIN_PARTIAL_DEPTH_MM and area_mm2 >= _MIN_PARTIAL_AREA_MM2):
            center = np.average(points[deepest], axis=0, weights=areas[deepest])
            center_index = int(deepest[np.linalg.norm(points[deepest] - center, axis=1).argmin()])
            yield DefectPatch(center_index, is_full_thickness, area_mm2, depth_mm)


def _predict_thickness(samples: SurfaceSamples, bounds: Grid) -> Array:
    """Return each sample's thickness without a defect: the reference's, scaled to the nearby cartilage."""
    is_expected, expected_thickness = samples.areas > 0, np.zeros(len(samples.points))
    points, thickness = samples.points[is_expected], samples.thickness[is_expected]
    reference_thickness = samples.reference_thickness[is_expected]
    cells = _CellIndex(points, bounds, _NEIGHBORHOOD_SPACING_MM)
    areas = samples.areas[is_expected] * (thickness >= _DENUDED_THICKNESS_MM)

    def compute_local_mean(values: Array, weights: Array) -> Array:
        # Far from any cartilage, it tends to the mean of the whole bone.
        totals = cells.compute_smoothed_sum(values * weights) + 0.01 * np.average(values, weights=weights)
        return interpolate_values(Volume(totals / (cells.compute_smoothed_sum(weights) + 0.01), cells.grid), points)

    def compute_upper_mean(values: Array) -> Array:
        # A defect's own sloping walls are among the neighbors, so low values count less.
        is_low = values < compute_local_mean(values, areas)
        return compute_local_mean(values, areas * np.where(is_low, _BELOW_MEAN_WEIGHT, 1))

    # A knee need not have the reference's peaks, so nothing is expected to be thicker than its surroundings.
    expected_thickness[is_expected] = np.minimum(
        reference_thickness * compute_upper_mean(thickness / reference_thickness), compute_upper_mean(thickness)
    )
    return expected_thickness
