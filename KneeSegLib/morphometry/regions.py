"""The plates and subregions (Wirth and Eckstein 2008), defined once on the model's reference, a right knee."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy  # It imports `spatial` on first use, which `measure` does in the background.

from KneeSegLib.core.channels import BONE, BONE_AND_CARTILAGE
from KneeSegLib.core.structures import AXIS_LEFT, AXIS_POSTERIOR, AXIS_SUPERIOR, FEMUR, TIBIA
from KneeSegLib.deformation.model import DeformationModel, PartModel
from KneeSegLib.geometry.distance_maps import to_occupancy
from KneeSegLib.geometry.grid import Array
from KneeSegLib.geometry.meshes import extract_isosurface
from KneeSegLib.morphometry.nomenclature import PLATES, REGIONS, WEIGHT_BEARING_PERCENT

_MIN_FOOTPRINT_THICKNESS_MM = 1.0


@dataclass(frozen=True, eq=False)
class RegionMap:
    """Points on the reference bone. Every point has a plate, so that cartilage beyond the usual rim has one too."""

    points: Array
    areas: Array
    footprint: Array
    """Whether cartilage is expected at the point."""
    thickness: Array
    """The reference's cartilage thickness in mm."""
    plate: Array
    subregion: Array
    map_coordinates: Array
    """The point's position on a flattened map, in mm toward medial and toward posterior."""
    tree: "scipy.spatial.KDTree"

    @cached_property
    def masks(self) -> dict[str, Array]:
        """Which points belong to each of this bone's plates and subregions, by name."""
        masks = {name: self.get_mask(name) for name in REGIONS}
        return {name: mask for name, mask in masks.items() if (mask & self.footprint).any()}

    def get_mask(self, region: str) -> Array:
        """Return which points belong to the plate or subregion named `region`."""
        return np.asarray((self.plate if region in PLATES else self.subregion) == region)


@lru_cache(6)
def build_region_map(bone_key: str, model: PartModel) -> RegionMap:
    """Divide the surface of the model's reference bone into plates and subregions."""
    distance_maps = model.reference.distance_maps
    mesh = extract_isosurface(
        distance_maps.with_values(to_occupancy(distance_maps.values[..., BONE], 4, clip=False)), closed=False
    )
    assert mesh
    points, areas, distances = mesh.points, mesh.compute_point_areas(), model.reference.compute_distances(mesh.points)
    thickness = distances[:, BONE] - distances[:, BONE_AND_CARTILAGE]
    footprint = thickness > _MIN_FOOTPRINT_THICKNESS_MM
    weights, subregion = areas * footprint, np.full(len(points), "", "U4")
    plate, coordinates = np.full(len(points), "P", "U3"), points[:, [AXIS_LEFT, AXIS_SUPERIOR]] * [1, -1]
    if bone_key == FEMUR.key and footprint.any():
        plate, coordinates = _assign_femoral_plates(points, footprint, model.reference.shaft_direction)
        for name, internal_sign in (("cMF", -1), ("cLF", 1)):
            mask = plate == name
            subregion[mask] = np.char.add(_assign_strips(coordinates[mask] * [internal_sign, 1], weights[mask]), name)
    elif bone_key == TIBIA.key and footprint.any():
        coordinates = points[:, [AXIS_LEFT, AXIS_POSTERIOR]]
        plate = np.where(coordinates[:, 0] > _find_widest_gap(coordinates[footprint, 0]), "MT", "LT")
        for name, internal_sign in (("MT", -1), ("LT", 1)):
            mask = plate == name
            subregion[mask] = np.char.add(_assign_sectors(coordinates[mask] * [internal_sign, 1], weights[mask]), name)
    tree = scipy.spatial.KDTree(points, leafsize=32, balanced_tree=False)
    return RegionMap(points, areas, footprint, thickness, plate, subregion, coordinates, tree)


def preload_region_maps(model: DeformationModel) -> None:
    """Fill the caches of `build_region_map` and of its results."""
    for key, part_model in model.part_models.items():
        _ = build_region_map(key, part_model).masks


def _compute_weighted_quantiles(values: Array, fractions: list[float], weights: Array) -> Array:
    """Invert the weighted distribution function. NumPy 1, which Slicer can have, has no weighted quantile."""
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order], dtype=float)
    return np.asarray(values[order][np.searchsorted(cumulative_weights / cumulative_weights[-1], fractions)])


def _find_widest_gap(values: Array) -> float:
    """Return the center of the widest empty interval within the interquartile range of `values`."""
    values = np.sort(values)[len(values) // 4 : -len(values) // 4]
    index = int(np.diff(values).argmax())
    return float(values[index : index + 2].mean())


def _assign_femoral_plates(points: Array, footprint: Array, shaft: Array) -> tuple[Array, Array]:
    """Return each point's plate and its coordinates on the flattened map."""
    # Sheared, so that the cuts are parallel to the shaft.
    posterior = points[:, AXIS_POSTERIOR] - shaft[AXIS_POSTERIOR] * points[:, AXIS_SUPERIOR]
    is_condyle = footprint & (posterior > np.quantile(posterior[footprint], 0.6))
    is_medial = points[:, AXIS_LEFT] > _find_widest_gap(points[is_condyle, AXIS_LEFT])
    medial_tip, lateral_tip = (
        np.flatnonzero(footprint & half)[np.argsort(posterior[footprint & half])[-40:]]
        for half in (is_medial, ~is_medial)
    )
    # Rotate until the posterior condylar line is mediolateral.
    angle = np.arctan2(
        posterior[medial_tip].mean() - posterior[lateral_tip].mean(),
        points[medial_tip, AXIS_LEFT].mean() - points[lateral_tip, AXIS_LEFT].mean(),
    )
    medial = points[:, AXIS_LEFT] * np.cos(angle) + posterior * np.sin(angle)
    posterior = posterior * np.cos(angle) - points[:, AXIS_LEFT] * np.sin(angle)
    posterior_end, inferior_end = posterior[medial_tip].mean(), points[footprint, AXIS_SUPERIOR].min()
    midline = _find_widest_gap(medial[is_condyle])
    is_groove = footprint & (np.abs(medial - midline) < 2.5) & (points[:, AXIS_SUPERIOR] < inferior_end + 20)
    notch = np.quantile(posterior[is_groove], 0.98) if is_groove.any() else np.median(posterior[footprint])
    weight_bearing_end = notch + WEIGHT_BEARING_PERCENT / 100 * (posterior_end - notch)
    is_central = (posterior < weight_bearing_end) & (points[:, AXIS_SUPERIOR] < inferior_end + 22)
    condyle = np.where(medial > midline, np.where(is_central, "cMF", "pMF"), np.where(is_central, "cLF", "pLF"))
    flexion_angles = np.arctan2(posterior - notch, inferior_end + 30 - points[:, AXIS_SUPERIOR])
    return np.where(posterior < notch, "TrF", condyle), np.column_stack([medial, 30 * flexion_angles])


def _assign_strips(coordinates: Array, weights: Array) -> Array:
    """Divide a condyle lengthwise into thirds of its area. The first coordinate increases toward the notch."""
    internal, posterior = coordinates.T
    offsets = internal - np.polyval(np.polyfit(posterior, internal, 1, w=np.sqrt(weights)), posterior)
    boundaries = _compute_weighted_quantiles(offsets, [1 / 3, 2 / 3], weights)
    return np.asarray(np.array(["e", "c", "i"])[np.searchsorted(boundaries, offsets)])


def _assign_sectors(coordinates: Array, weights: Array) -> Array:
    """Divide a plate into a central ellipse of 20 % of its area and four sectors. The first coordinate is internal."""
    offsets = coordinates - np.average(coordinates, axis=0, weights=weights)
    radii = np.square(offsets / np.sqrt(np.average(offsets**2, axis=0, weights=weights))).sum(axis=1)
    internal, posterior = offsets.T
    sectors = np.where(
        np.abs(internal) > np.abs(posterior), np.where(internal > 0, "i", "e"), np.where(posterior > 0, "p", "a")
    )
    return np.where(radii < _compute_weighted_quantiles(radii, [0.2], weights), "c", sectors)
