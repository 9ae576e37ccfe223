"""`measure_morphology`: carry the reference's seeds onto a fitted knee, and locate its landmarks."""

from collections.abc import Callable, Mapping

import numpy as np

from KneeSegLib.core.channels import BONE
from KneeSegLib.core.structures import AXIS_POSTERIOR, AXIS_SUPERIOR, BONE_PAIR_BY_KEY, TIBIA
from KneeSegLib.deformation.label_fitting import LabelFit
from KneeSegLib.geometry.affine import create_rotation_matrix
from KneeSegLib.geometry.grid import Array
from KneeSegLib.geometry.meshes import Mesh, extract_isosurface
from KneeSegLib.morphology.landmarks import locate_femoral_landmarks, locate_patellar_landmarks, locate_tibial_landmarks
from KneeSegLib.morphology.reference import (
    AFFINE_SEED_NAMES,
    JOINT_SUPERIOR_RANGE_MM,
    LONG_AXIS_SEEDS,
    SURFACE_SEEDS,
    TIBIAL_CORONAL_TILT_DEG,
)
from KneeSegLib.morphology.result import Morphology
from KneeSegLib.morphology.surface import Bone, PointSet
from KneeSegLib.registration.bone_distance_map import compute_pair_occupancy

_MESH_SPACING_MM = 0.7
_MIN_JOINT_VERTEX_COUNT = 100
_LOCATORS = {"femur": locate_femoral_landmarks, "tibia": locate_tibial_landmarks, "patella": locate_patellar_landmarks}


def measure_morphology(
    label_fit: LabelFit,
    meshes: Mapping[str, Mesh] | None = None,
    contains_points: Callable[[Array], Array] | None = None,
) -> Morphology:
    """Locate a knee's landmarks and axes, from which its measures follow.

    Args:
        label_fit: The label map with the bundled deformation model's fit to it.
        meshes: The bones' surfaces in the anatomical frame, by key, open at the grid's border. Built if omitted.
        contains_points: Returns which points (n, 3) of the anatomical frame were acquired. By default, the grid.
    """
    meshes = build_bone_meshes(label_fit) if meshes is None else meshes
    landmarks: dict[str, Array] = {}
    axes = {}
    for key, locate_landmarks in _LOCATORS.items():
        if key not in meshes or key not in label_fit.fit.part_fits:
            continue
        if bone := _build_bone(label_fit, key, meshes[key], contains_points or label_fit.labels.grid.contains_points):
            axes[key] = bone.axes
            landmarks |= locate_landmarks(bone)
    return Morphology({name: point for name, point in landmarks.items() if np.isfinite(point).all()}, axes)


def build_bone_meshes(label_fit: LabelFit) -> dict[str, Mesh]:
    """Return each fitted bone's surface in the anatomical frame, by key."""
    meshes = {}
    for key in label_fit.fit.part_fits:
        fractions = compute_pair_occupancy(label_fit.labels, BONE_PAIR_BY_KEY[key], _MESH_SPACING_MM)
        if fractions and (mesh := extract_isosurface(fractions.get_channel(BONE), smoothing=0.03, closed=False)):
            meshes[key] = mesh
    return meshes


def _build_bone(label_fit: LabelFit, key: str, mesh: Mesh, contains_points: Callable[[Array], Array]) -> Bone | None:
    part_fit, to_lps = label_fit.fit.part_fits[key], label_fit.orientation.to_lps
    from_lps, areas = to_lps.inverse(), mesh.compute_point_areas()
    points = mesh.apply_transform(to_lps).points

    # The rigid part of the correspondence near the joint. It includes the reflection of a left knee.
    reference_points = part_fit.to_reference(mesh.points[::4]).astype(float)
    heights = reference_points[:, AXIS_SUPERIOR]
    weights = areas[::4] * (heights > JOINT_SUPERIOR_RANGE_MM[0]) * (heights < JOINT_SUPERIOR_RANGE_MM[1])
    if np.count_nonzero(weights) < _MIN_JOINT_VERTEX_COUNT:
        return None
    reference_center, center = (np.average(array, 0, weights) for array in (reference_points, points[::4]))
    weighted_offsets = (reference_points - reference_center) * weights[:, None]
    covariance = weighted_offsets.T @ (points[::4] - center)
    left_vectors, _, right_vectors = np.linalg.svd(covariance)
    axes = left_vectors @ right_vectors

    carried_points = to_lps(part_fit.to_scan(np.array(list(SURFACE_SEEDS[key].values()), float)))
    seeds = dict(zip(SURFACE_SEEDS[key], carried_points.astype(float), strict=True))
    seeds |= {name: center + (seed - reference_center) @ axes for name, seed in LONG_AXIS_SEEDS.get(key, {}).items()}
    for name in AFFINE_SEED_NAMES & seeds.keys():
        matrix = np.linalg.lstsq(weighted_offsets.T @ (reference_points - reference_center), covariance, rcond=None)[0]
        seeds[name] = center + (SURFACE_SEEDS[key][name] - reference_center) @ matrix
    if key == TIBIA.key:
        axes = create_rotation_matrix(AXIS_POSTERIOR, TIBIAL_CORONAL_TILT_DEG) @ axes
    return Bone(PointSet(points, areas), mesh.triangles, axes, seeds, lambda probes: contains_points(from_lps(probes)))
