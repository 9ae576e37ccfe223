"""A bone's surface in LPS with its own axes, and the searches that refine a landmark on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from KneeSegLib.geometry.grid import Array

_EXTREMUM_SOFTNESS_MM = 0.3
_LINE_RADIUS_MM = 0.8
_MAX_SEED_DISTANCE_MM = 7.0
_PROBE_OFFSETS_MM = 1.5 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
MISSING_POINT = np.full(3, np.nan)
"""Propagates through every search, so that a landmark that depends on a missing one is missing too."""


def normalize_vector(vector: Array) -> Array:
    """Return `vector` scaled to unit length."""
    return np.asarray(vector / np.linalg.norm(vector))


def project_onto_plane(vector: Array, normal: Array) -> Array:
    """Return `vector` without its component along the unit vector `normal`."""
    return np.asarray(vector - (vector @ normal) * normal)


@dataclass(frozen=True, eq=False)
class PointSet:
    """Points (n, 3) in LPS mm, each weighted by the area or length that it represents."""

    points: Array
    weights: Array

    def select_points(self, mask: Array) -> "PointSet":
        """Return the points where `mask` is true."""
        return PointSet(self.points[mask], self.weights[mask])

    def select_near(self, center: Array, radius_mm: float) -> "PointSet":
        """Return the points within `radius_mm` of `center`, with weights that fall to zero at that distance."""
        indices = np.flatnonzero(np.abs(self.points[:, 0] - center[0]) < radius_mm)
        offsets = self.points[indices] - center
        squares = np.einsum("ij,ij->i", offsets, offsets) / radius_mm**2
        indices, squares = indices[squares < 1], squares[squares < 1]
        return PointSet(self.points[indices], self.weights[indices] * (1 - squares))

    def find_extremum(self, direction: Array, softness_mm: float = _EXTREMUM_SOFTNESS_MM) -> Array:
        """Return the farthest point along the unit vector `direction`.

        Its other coordinates are averaged over a cap about `softness_mm` deep: on a blunt prominence, one vertex is
        arbitrary.
        """
        if not len(self.points):
            return MISSING_POINT
        heights = self.points @ direction
        center = self._compute_mean(heights / softness_mm)
        return np.asarray(center + (heights.max() - center @ direction) * direction)

    def find_rounded_extremum(self, direction: Array, tangent: Array, radius_mm: float) -> Array:
        """Return the farthest point along `direction` that an arc of `radius_mm` reaches from inside this contour.

        This morphological opening excludes osteophytes, which are narrower than the arc. `tangent` is the unit vector
        that is perpendicular to `direction` in the contour's plane.
        """
        if not len(self.points):
            return MISSING_POINT
        heights, positions = self.points @ direction, self.points @ tangent
        apex_heights = (heights + np.square(positions - positions[:, None]) / (2 * radius_mm)).min(axis=1)
        apexes = self.points + np.outer(apex_heights - heights, direction)
        return PointSet(apexes, self.weights).find_extremum(direction)

    def select_cap(self, direction: Array, depth_mm: float) -> "PointSet":
        """Return the points within `depth_mm` of the farthest one along the unit vector `direction`."""
        heights = self.points @ direction
        return self.select_points(heights > heights.max(initial=-np.inf) - depth_mm)

    def find_intersection(self, origin: Array, direction: Array) -> Array:
        """Return where the line through `origin` along the unit vector `direction` meets these points."""
        if not len(self.points):
            return MISSING_POINT
        squares = np.square(np.cross(self.points - origin, direction)).sum(axis=1)
        return self._compute_mean(-squares / (2 * _LINE_RADIUS_MM**2))

    def _compute_mean(self, log_weights: Array) -> Array:
        weights = (self.weights + 1e-9) * np.exp(log_weights - log_weights.max())
        return np.asarray(weights @ self.points / weights.sum())


@dataclass(frozen=True, eq=False)
class Bone:
    """A bone in LPS mm.

    Attributes:
        vertices: The surface's vertices and their areas.
        triangles: Indices into `vertices`, shaped (n, 3).
        axes: The bone's superior, posterior and medial unit vectors, as rows.
        seeds: The reference's seed points, carried by the fit.
        is_acquired: Returns which LPS points (n, 3) the scan acquired.
    """

    vertices: PointSet
    triangles: Array
    axes: Array
    seeds: dict[str, Array]
    is_acquired: Callable[[Array], Array]

    def mask_unacquired(self, point: Array) -> Array:
        """Return `point`, or MISSING_POINT unless it and its neighborhood were acquired."""
        is_valid = np.isfinite(point).all() and self.is_acquired(point + _PROBE_OFFSETS_MM).all()
        return point if is_valid else MISSING_POINT

    def select_patch(self, name: str, radius_mm: float = _MAX_SEED_DISTANCE_MM) -> PointSet:
        """Return the surface around the seed `name`. It is empty if the seed was not acquired."""
        return self.vertices.select_near(self.mask_unacquired(self.seeds[name]), radius_mm)

    def find_extremum(self, name: str, direction: Array, radius_mm: float = 12.0) -> Array:
        """Return the farthest surface point along `direction` within `radius_mm` of the seed `name`."""
        return self.mask_unacquired(self.select_patch(name, radius_mm).find_extremum(direction))

    def project_seed(self, name: str, direction: Array) -> Array:
        """Return the seed `name`, moved along `direction` onto the surface."""
        return self.mask_unacquired(self.select_patch(name).find_intersection(self.seeds[name], direction))

    def compute_section(self, origin: Array, normal: Array) -> PointSet:
        """Return the contour in the plane through `origin`, as its segments' midpoints and lengths."""
        points = self.vertices.points
        heights = (points - origin) @ normal
        is_above = (heights > 0)[self.triangles]
        starts = self.triangles[(is_above[:, 0] != is_above[:, 1]) | (is_above[:, 0] != is_above[:, 2])]
        ends = np.roll(starts, 1, axis=1)
        is_crossing = (heights[starts] > 0) != (heights[ends] > 0)
        starts, ends = starts[is_crossing], ends[is_crossing]
        fractions = heights[starts] / (heights[starts] - heights[ends])
        segments = (points[starts] + fractions[:, None] * (points[ends] - points[starts])).reshape(-1, 2, 3)
        return PointSet(segments.mean(axis=1), np.linalg.norm(segments[:, 0] - segments[:, 1], axis=1))
