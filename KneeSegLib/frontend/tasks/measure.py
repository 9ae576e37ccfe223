"""Measure a result, and prepare its thickness maps for the 3D views."""

from typing import Any

import numpy as np

from KneeSegLib.frontend.meshes import compute_point_normals, encode_mesh
from KneeSegLib.frontend.results import SceneResult
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.morphometry.measurement import Measurement
from KneeSegLib.morphometry.nomenclature import REGIONS
from KneeSegLib.pipeline.export_data import ExportData


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return the `measurement` of `result` as an export would give it, and the `thickness` surfaces."""
    context.progress(0, "Measuring")
    result = SceneResult.from_payload(request["result"])
    measurement = ExportData.from_labels(
        result.label_map, None, {}, False, result.read_stored_subvoxel()
    ).require_measurement()
    return {"measurement": measurement.facts(), "thickness": encode_thickness(measurement)}


def encode_thickness(measurement: Measurement) -> dict[str, Any]:
    """Split each bone into its measured `plates` and the remaining `bones`, and find the face-on `views` of both."""
    thickness_maps = measurement.get_thickness_maps()
    payload: dict[str, Any] = {"plates": {}, "bones": {}, "views": {}}
    for key, surface in measurement.bone_surfaces.items():
        mesh = surface.mesh.apply_transform(measurement.knee.orientation.to_lps)
        thickness = thickness_maps.get(key, np.full(len(mesh.points), np.nan))
        is_plate = (surface.subchondral_areas > 0) & np.isfinite(thickness)
        is_plate_triangle = np.asarray(is_plate[mesh.triangles].all(axis=1))
        payload["bones"][key] = encode_mesh(mesh, triangle_mask=~is_plate_triangle)
        if not is_plate_triangle.any():
            continue
        payload["plates"][key] = encode_mesh(mesh, np.nan_to_num(thickness), is_plate_triangle)
        normals = compute_point_normals(mesh)
        masks = {name: surface.regions.get_mask(name)[surface.region_indices] & is_plate for name in REGIONS}
        for name, mask in ({key: is_plate} | masks).items():
            if mask.any():
                center, normal = mesh.points[mask].mean(axis=0), normals[mask].mean(axis=0)
                payload["views"][name] = {"bone": key, "center": center.tolist(), "normal": normal.tolist()}
    return payload
