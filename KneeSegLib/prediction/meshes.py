"""A smooth closed surface for each structure, in LPS millimeters."""

from collections import ChainMap
from collections.abc import Collection
from functools import partial

import SimpleITK as sitk

from KneeSegLib.core.structures import BONE_PAIRS, STRUCTURE_BY_KEY, UNPAIRED_STRUCTURES
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.geometry.grid import Volume
from KneeSegLib.geometry.mesh_topology import remove_small_shells
from KneeSegLib.geometry.meshes import Mesh, extract_isosurface
from KneeSegLib.geometry.resampling import resample_linear
from KneeSegLib.geometry.subvoxel import SubvoxelSegmentation, dequantize_map
from KneeSegLib.prediction.cartilage_meshes import extrude_cartilage
from KneeSegLib.prediction.subvoxel import BONE_KEY_BY_CARTILAGE_KEY, build_label_subvoxel

_BONE_SPACING_MM, _SOFT_TISSUE_SPACING_MM = 1.0, 0.6
_MIN_BONE_SHELL_AREA_MM2 = 60.0
_MIN_SOFT_TISSUE_SHELL_AREA_MM2 = 3.0  # A torn meniscus or ligament has real fragments.


def build_meshes(subvoxel: SubvoxelSegmentation, keys: Collection[str] | None = None) -> dict[str, Mesh]:
    """Build closed surfaces. Each cartilage plate is one manifold shell whose base consists of its bone's triangles.

    Args:
        subvoxel: The segmentation.
        keys: The structures to build; all by default. A bone and its cartilage are always built together.

    Returns:
        Meshes in LPS millimeters by structure key, without the empty ones.
    """
    selected_keys = set(subvoxel.maps if keys is None else keys)
    for pair_keys in BONE_KEY_BY_CARTILAGE_KEY.items():
        if selected_keys.intersection(pair_keys):
            selected_keys.update(pair_keys)
    selected_keys &= subvoxel.maps.keys()
    # Bones come first, because they take the longest.
    groups = [
        group for pair in BONE_PAIRS if (group := [k for k in (pair.key, pair.cartilage.key) if k in selected_keys])
    ]
    groups += [[structure.key] for structure in UNPAIRED_STRUCTURES if structure.key in selected_keys]
    meshes = ChainMap(*map_in_threads(partial(_build_group_meshes, subvoxel), groups))
    to_lps = subvoxel.orientation.to_lps
    return {key: mesh.apply_transform(to_lps) for key in subvoxel.labeled_keys if (mesh := meshes.get(key))}


def build_label_meshes(labels: sitk.Image) -> dict[str, Mesh]:
    """Build each structure's surface, by key and in LPS millimeters, with the steps between slices smoothed."""
    return build_meshes(build_label_subvoxel(labels))


def _build_group_meshes(subvoxel: SubvoxelSegmentation, keys: list[str]) -> dict[str, Mesh | None]:
    """Build the mesh of one structure, or those of a bone and of the cartilage that is extruded from it."""
    meshes: dict[str, Mesh | None] = {}
    probabilities: dict[str, Volume] = {}
    for key in keys:
        bone_key = BONE_KEY_BY_CARTILAGE_KEY.get(key, "")
        if bone_mesh := meshes.get(bone_key):
            meshes[key] = extrude_cartilage(bone_mesh, probabilities[bone_key], dequantize_map(subvoxel.maps[key]))
        else:
            probabilities[key] = _resample_map(subvoxel, key)
            mesh = extract_isosurface(probabilities[key])
            min_area = _MIN_BONE_SHELL_AREA_MM2 if STRUCTURE_BY_KEY[key].is_bone else _MIN_SOFT_TISSUE_SHELL_AREA_MM2
            meshes[key] = mesh and remove_small_shells(mesh, min_area)
    return meshes


def _resample_map(subvoxel: SubvoxelSegmentation, key: str) -> Volume:
    """Resample a map to a lattice that depends only on the field of view, so that an edit moves no distant vertex."""
    volume = subvoxel.maps[key]
    lattice = subvoxel.bounds.with_spacing(
        _BONE_SPACING_MM if STRUCTURE_BY_KEY[key].is_bone else _SOFT_TISSUE_SPACING_MM
    )
    margin = lattice.spacing / 2
    return dequantize_map(
        resample_linear(volume, lattice[lattice.get_region(volume.grid.low - margin, volume.grid.high + margin)])
    )
