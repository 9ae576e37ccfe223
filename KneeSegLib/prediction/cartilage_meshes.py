"""Cartilage as a solid that is extruded from its bone's mesh, so that the two share the base's vertices exactly.

An isosurface of a layer that is one or two voxels thick breaks into many shells. Extrusion cannot: the base is a patch
of the bone's triangles, the articular surface is a displaced copy of it, and the two meet at the patch's rim.
"""

import numpy as np
from scipy import sparse

from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values, interpolate_with_gradient
from KneeSegLib.geometry.mesh_topology import (
    average_neighbors,
    build_adjacency,
    compute_component_areas,
    select_triangles,
)
from KneeSegLib.geometry.meshes import Mesh
from KneeSegLib.geometry.resampling import smooth_volume

_RAY_STEP_MM = 0.25
_RAY_DEPTHS_MM = np.arange(-0.5, 12, _RAY_STEP_MM, dtype=np.float32)
_FIRST_PASS_DEPTH_MM = 4.0
_MAX_GAP_MM = 2.0
"""Labeled cartilage may be this far from its bone."""
_MIN_THICKNESS_MM = 0.25
_DIRECTION_SIGMA_MM = 2.0
_MIN_DIRECTION_COSINE = 0.3
_TAUBIN_STEPS = (0.6, -0.63) * 4
_MIN_AREA_RATIO, _MAX_UNTANGLE_STEPS = 0.05, 60
_MAX_PINHOLE_AREA_MM2 = 3.0
_MIN_PLATE_AREA_MM2, _MIN_PLATE_AREA_FRACTION = 50.0, 0.1


def extrude_cartilage(bone_mesh: Mesh, bone: Volume, bone_and_cartilage: Volume) -> Mesh | None:
    """Build the closed, manifold surface of the cartilage on a bone, or return None if there is none.

    Args:
        bone_mesh: The closed surface of `bone`.
        bone: The bone's probabilities, from 0 to 1, on a grid of about 1 mm.
        bone_and_cartilage: The probabilities of the bone with its cartilage, in the same frame.

    Returns:
        One shell for each plate. Patches under 50 mm² or under a tenth of the largest one are left out.
    """
    adjacency, point_areas = build_adjacency(bone_mesh), bone_mesh.compute_point_areas()
    normals = _compute_point_normals(bone_mesh)
    _, gradients = interpolate_with_gradient(smooth_volume(bone, _DIRECTION_SIGMA_MM), bone_mesh.points)
    directions = _normalize_vectors(-gradients)
    # On the face where the field of view cuts the bone, the gradient is parallel to the surface.
    is_outward = np.einsum("ij,ij->i", normals, directions) > _MIN_DIRECTION_COSINE
    directions[~is_outward] = normals[~is_outward]
    thickness = np.zeros(len(normals), np.float32)
    thickness[is_outward] = _cast_rays(bone_mesh.points[is_outward], directions[is_outward], bone, bone_and_cartilage)
    is_covered = _select_plates(adjacency, point_areas, thickness > _MIN_THICKNESS_MM)
    if not is_covered.any():
        return None
    is_covered = _close_pinches(bone_mesh.triangles, is_covered)
    thickness = np.maximum(average_neighbors(adjacency, thickness, is_covered), _MIN_THICKNESS_MM)
    is_base = np.asarray(is_covered[bone_mesh.triangles].any(axis=1))
    base, indices = select_triangles(bone_mesh, is_base), np.unique(bone_mesh.triangles[is_base])
    is_inner = is_covered[indices]
    offsets = _regularize_offsets(base, (directions * thickness[:, None])[indices], normals[indices], is_inner)
    points = np.concatenate([base.points, (base.points + offsets)[is_inner].astype(base.points.dtype)])
    top_indices = np.where(is_inner, len(indices) + np.cumsum(is_inner) - 1, np.arange(len(indices)))
    return Mesh(points, np.concatenate([base.triangles[:, ::-1], top_indices[base.triangles]]))


def _regularize_offsets(base: Mesh, offsets: Array, normals: Array, is_inner: Array) -> Array:
    """Round the plate's edge, and remove the folds where rays cross in a concavity. The rim's offsets are 0."""
    adjacency, inner_mask = build_adjacency(base), is_inner[:, None]
    degrees = np.maximum(adjacency.sum(axis=1), 1)[:, None]
    top = base.points + offsets * inner_mask
    for step in _TAUBIN_STEPS:
        top += step * inner_mask * (adjacency @ top / degrees - top)
    offsets, base_vectors = top - base.points, base.compute_area_vectors()
    for _ in range(_MAX_UNTANGLE_STEPS):
        heights = np.einsum("ij,ij->i", offsets, normals)
        offsets += (is_inner * np.maximum(_MIN_THICKNESS_MM - heights, 0))[:, None] * normals
        # Seen along its extrusion, a top triangle must keep the orientation of its base.
        axes = offsets[base.triangles].sum(axis=1)
        top_vectors = Mesh(base.points + offsets, base.triangles).compute_area_vectors()
        top_areas, base_areas = (np.einsum("ij,ij->i", vectors, axes) for vectors in (top_vectors, base_vectors))
        if not (is_folded := top_areas < _MIN_AREA_RATIO * base_areas).any():
            break
        fold_counts = np.bincount(base.triangles[is_folded].ravel(), minlength=len(offsets))
        is_tangled = adjacency @ (adjacency @ fold_counts) > 0
        means = np.stack([average_neighbors(adjacency, column, is_inner) for column in offsets.T], axis=1)
        np.copyto(offsets, means, where=is_tangled[:, None] & inner_mask)
    return np.asarray(offsets)


def _normalize_vectors(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12))


def _compute_point_normals(mesh: Mesh) -> Array:
    indices, vectors = mesh.triangles.ravel(), np.repeat(mesh.compute_area_vectors(), 3, axis=0)
    return _normalize_vectors(np.stack([np.bincount(indices, column, len(mesh.points)) for column in vectors.T], 1))


def _cast_rays(points: Array, directions: Array, bone: Volume, bone_and_cartilage: Volume) -> Array:
    """Return the distance in mm from each point to the articular surface, or 0 where the bone is denuded."""

    def sample_rays(volume: Volume, selection: Array | slice, depths: Array) -> Array:
        positions = points[selection, None] + directions[selection, None] * depths[:, None]
        return np.asarray(interpolate_values(volume, positions) * volume.grid.contains_points(positions))

    thickness, probe_depths = np.zeros(len(points), np.float32), np.array([_MIN_THICKNESS_MM, 1.0, _MAX_GAP_MM])
    outer, inner = (sample_rays(volume, slice(None), probe_depths) for volume in (bone_and_cartilage, bone))
    indices = np.flatnonzero(((outer > 0.5) & (outer - inner > 0.2)).any(axis=1))
    # Most rays leave the cartilage within the first pass, so only the others are sampled to the full depth.
    for depths in (_RAY_DEPTHS_MM[_RAY_DEPTHS_MM < _FIRST_PASS_DEPTH_MM], _RAY_DEPTHS_MM):
        outer, inner = (sample_rays(volume, indices, depths) for volume in (bone_and_cartilage, bone))
        # In a narrow groove the ray enters the bone again.
        outer *= ~np.logical_or.accumulate((inner > 0.5) & (depths >= 1), axis=1)
        outer[:, -1] = 0
        is_inside, steps, rows = outer > 0.5, np.arange(len(depths)), np.arange(len(indices))
        entry_steps = (steps * (is_inside & (depths <= _MAX_GAP_MM))).max(axis=1, initial=0)
        exit_steps = (~is_inside & (steps > entry_steps[:, None])).argmax(axis=1)
        before, after = outer[rows, exit_steps - 1], outer[rows, exit_steps]
        fractions = np.clip((0.5 - after) / np.maximum(before - after, 1e-6), 0, 1)
        thickness[indices] = depths[exit_steps] - _RAY_STEP_MM * fractions
        indices = indices[exit_steps == steps[-1]]
    return np.maximum(thickness, 0)


def _select_plates(adjacency: sparse.csr_array, point_areas: Array, is_covered: Array) -> Array:
    """Fill pinholes, and remove specks and strands that are one vertex wide."""
    is_covered = is_covered | (compute_component_areas(adjacency, point_areas, ~is_covered) < _MAX_PINHOLE_AREA_MM2)
    is_covered &= adjacency @ is_covered.astype(np.float32) >= 3
    areas = compute_component_areas(adjacency, point_areas, is_covered)
    min_area = min(max(_MIN_PLATE_AREA_MM2, _MIN_PLATE_AREA_FRACTION * areas.max()), areas.max())
    return np.asarray(is_covered & (areas >= min_area))


def _close_pinches(triangles: Array, is_covered: Array) -> Array:
    """Grow `is_covered` until the uncovered points next to it form simple loops, so that the solid is manifold.

    A rim point is valid if its covered neighbors form one arc, and one of its triangles has no covered point.
    """
    is_covered = is_covered.copy()
    while True:
        covered_counts = is_covered[triangles].sum(axis=1)
        free_count, arc_end_count = (
            np.bincount(triangles[covered_counts == count].ravel(), minlength=len(is_covered)) for count in (0, 1)
        )
        if not (is_pinched := ~is_covered & ((free_count == 0) | (arc_end_count > 2))).any():
            return is_covered
        is_covered |= is_pinched
