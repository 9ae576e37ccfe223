"""Overlap and surface distances of two masks, as the SKI10 challenge defines them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from KneeSegLib.core.threads import get_thread_count
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.morphology import erode_along_axis


@dataclass(frozen=True)
class Overlap:
    """Voxel-wise scores; `voe` and `vd` are percentages. A score that an empty mask leaves undefined is None."""

    dice: float | None
    sensitivity: float | None
    specificity: float | None
    voe: float | None
    vd: float | None

    def to_dict(self) -> dict[str, float | None]:
        """Return the stored form."""
        return {
            "dice": self.dice,
            "sensitivity": self.sensitivity,
            "specificity": self.specificity,
            "voe": self.voe,
            "vd": self.vd,
        }


@dataclass(frozen=True)
class Distances:
    """Symmetric surface distances in mm, which are None if a mask is empty."""

    avgd: float | None = None
    rmsd: float | None = None
    hd95: float | None = None
    largest: float | None = None
    largest_at: tuple[float, ...] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "avgd": self.avgd,
            "rmsd": self.rmsd,
            "hd95": self.hd95,
            "largest": self.largest,
            "largest_at": self.largest_at,
        }


def compute_overlap(prediction: Array, reference: Array, voxel_count: int | None = None) -> Overlap:
    """Compute the overlap of two boolean masks. If they are cropped, `voxel_count` is the size of the whole image."""
    prediction_count, reference_count, intersection_count = (
        int(np.count_nonzero(mask)) for mask in (prediction, reference, prediction & reference)
    )
    union_count = prediction_count + reference_count - intersection_count
    background_count = (voxel_count or prediction.size) - reference_count

    def divide(numerator: float, denominator: int) -> float | None:
        return numerator / denominator if denominator else None

    return Overlap(
        dice=divide(2 * intersection_count, prediction_count + reference_count),
        sensitivity=divide(intersection_count, reference_count),
        specificity=divide(background_count - (prediction_count - intersection_count), background_count),
        voe=divide(100 * (union_count - intersection_count), union_count),
        vd=divide(100 * (prediction_count - reference_count), reference_count),
    )


def find_surface_points(mask: Volume) -> Array:
    """Return the centers (n, 3) of the voxels that erosion by the 18-neighborhood removes from `mask`.

    The image's border does not erode, so a truncated shaft has no end face.
    """
    # That neighborhood is three squares of 3 x 3 voxels. This is 5 times as fast as `scipy.ndimage.binary_erosion`.
    along_1, along_2 = (erode_along_axis(mask.values, axis) for axis in (1, 2))
    eroded = erode_along_axis(along_1 & along_2, 0) & erode_along_axis(along_2, 1)
    return mask.grid.get_mask_points(mask.values & ~eroded)


def compute_nearest_distances(points: Array, targets: Array) -> Array:
    """Compute the distance from each of `points` (n, 3) to the nearest of `targets` (m, 3)."""
    tree = KDTree(targets, leafsize=32, balanced_tree=False, compact_nodes=False)
    return np.asarray(tree.query(points, workers=get_thread_count())[0])


def compute_surface_distances(prediction: Volume, reference: Volume) -> tuple[Array, Array]:
    """Return the pooled surface points (n, 3) of two masks, and each one's distance in mm to the other surface."""
    prediction_points, reference_points = find_surface_points(prediction), find_surface_points(reference)
    if not len(prediction_points) or not len(reference_points):
        return np.empty((0, 3)), np.empty(0)
    distances = (
        compute_nearest_distances(prediction_points, reference_points),
        compute_nearest_distances(reference_points, prediction_points),
    )
    return np.vstack([prediction_points, reference_points]), np.concatenate(distances)


def summarize_surface_distances(prediction: Volume, reference: Volume) -> Distances:
    """Return the statistics of two masks' surface distances. `largest_at` is in the masks' coordinates."""
    points, distances = compute_surface_distances(prediction, reference)
    if not len(distances):
        return Distances()
    return Distances(
        avgd=float(distances.mean()),
        rmsd=float(np.sqrt(np.mean(distances**2))),
        hd95=float(np.quantile(distances, 0.95)),
        largest=float(distances.max()),
        largest_at=tuple(points[distances.argmax()].tolist()),
    )
