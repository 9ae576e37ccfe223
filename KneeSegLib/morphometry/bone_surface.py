"""A bone's surface with the cartilage thickness and the region at each vertex."""

from dataclasses import dataclass, replace

import numpy as np

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import AXIS_SUPERIOR, BoneCartilagePair
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.deformation.fit import PartFit
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.meshes import Mesh, extract_isosurface
from KneeSegLib.morphometry.coverage import Coverage
from KneeSegLib.morphometry.nomenclature import THICKNESS_ARRAY_NAME
from KneeSegLib.morphometry.regions import RegionMap, build_region_map
from KneeSegLib.morphometry.thickness import compute_outward_normals, compute_thickness
from KneeSegLib.registration.bone_distance_map import (
    build_bone_distance_map,
    compute_bone_occupancy,
    compute_pair_occupancy,
)
from KneeSegLib.registration.surface_registration import register_surface

_MESH_SPACING_MM = 0.7
_JOINT_HALF_HEIGHT_MM = 28
_CUT_PROBE_MM = 1.5
_QUERY_CHUNK_SIZE = 16384


@dataclass(frozen=True, eq=False)
class BoneSurface:
    """A bone's surface in the anatomical frame, in correspondence with the model's reference."""

    mesh: Mesh
    """With the thickness in `point_data[THICKNESS_ARRAY_NAME]`."""
    normals: Array
    """For each vertex, the outward unit vector along which the thickness is measured."""
    regions: RegionMap
    region_indices: Array
    """For each vertex, the index of the corresponding point of `regions`."""
    subchondral_areas: Array
    """For each vertex, its area in mm2 if cartilage is expected there and it was acquired, else 0."""
    fit: PartFit

    def find_region_indices(self, points: Array) -> Array:
        """Return, for `points` (n, 3) of the anatomical frame, the indices of the nearest points of `regions`."""
        chunks = np.array_split(points, 1 + len(points) // _QUERY_CHUNK_SIZE)
        indices = map_in_threads(lambda chunk: self.regions.tree.query(self.fit.to_reference(chunk))[1], chunks)
        return np.concatenate(indices)


def build_bone_surface(
    labels: Volume, bone_pair: BoneCartilagePair, fit: PartFit, coverage: Coverage, baseline: BoneSurface | None = None
) -> BoneSurface | None:
    """Mesh a bone and measure its cartilage's thickness. Return None if too little of the bone is labeled.

    Args:
        labels: The label map in the anatomical frame.
        bone_pair: The bone and its cartilage.
        fit: The model's fit to this bone.
        coverage: What was acquired.
        baseline: The same bone at an earlier visit, whose regions are used instead of those of `fit`.

    Raises:
        InputError: If `baseline` is of the other side.
    """
    occupancy = compute_bone_occupancy(labels, bone_pair, _MESH_SPACING_MM)
    mesh = extract_isosurface(occupancy, smoothing=0.03, closed=False) if occupancy else None
    if occupancy is None or mesh is None:
        return None
    if baseline:
        fit = _register_baseline_fit(baseline, fit, labels, bone_pair)
    normals = compute_outward_normals(occupancy, mesh.points)
    thickness = compute_thickness(mesh.points, normals, labels.with_values(labels.values == bone_pair.cartilage.label))
    regions = build_region_map(bone_pair.key, fit.model)
    _, region_indices = regions.tree.query(fit.to_reference(mesh.points))
    # Where padding cuts the bone, the cut face is not denuded bone.
    is_subchondral = regions.footprint[region_indices] & coverage.contains_points(mesh.points + _CUT_PROBE_MM * normals)
    areas = mesh.compute_point_areas() * is_subchondral
    mesh = replace(mesh, point_data={THICKNESS_ARRAY_NAME: thickness})
    return BoneSurface(mesh, normals, regions, region_indices, areas, fit)


def _register_baseline_fit(
    baseline: BoneSurface, fit: PartFit, labels: Volume, bone_pair: BoneCartilagePair
) -> PartFit:
    """Return the baseline's fit, moved rigidly onto this visit's bone."""
    if fit.pose.is_reflection != baseline.fit.pose.is_reflection:
        raise InputError("The two visits are of different sides, so they cannot share regions.")
    fractions = compute_pair_occupancy(labels, bone_pair, _MESH_SPACING_MM)
    distance_map = fractions and build_bone_distance_map(fractions, bone_pair)
    assert distance_map
    reference_center = baseline.regions.points[baseline.regions.footprint].mean(axis=0)
    baseline_center = baseline.fit.to_scan(reference_center)
    rotation = fit.pose.rotation @ baseline.fit.pose.rotation.T
    initial_transform = Affine.from_point_pair(baseline_center, fit.to_scan(reference_center), rotation)
    points = baseline.mesh.points[::10]
    # The shaft is left out, because the two fields of view cut it differently.
    is_near_joint = np.abs(points[:, AXIS_SUPERIOR] - baseline_center[AXIS_SUPERIOR]) < _JOINT_HALF_HEIGHT_MM
    points = points[is_near_joint & distance_map.distance_maps.grid.contains_points(initial_transform(points))]
    return baseline.fit.apply_transform(register_surface(points, distance_map, initial_transform, strain=1e-3)[0])
