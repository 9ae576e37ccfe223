"""Compare a result with a reference on the same grid."""

from typing import Any

import numpy as np
import SimpleITK as sitk

from KneeSegLib.evaluation.metrics import compute_nearest_distances
from KneeSegLib.evaluation.scores import evaluate
from KneeSegLib.frontend.labels import classify_errors
from KneeSegLib.frontend.meshes import encode_mesh
from KneeSegLib.frontend.results import SceneResult
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.io.label_maps import read_label_map
from KneeSegLib.prediction.meshes import build_label_meshes, build_meshes


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return the `outputs` that are requested: "scores", "overlays" (`reference` and `errors`) and "distances"."""
    context.progress(0, "Comparing")
    result, reference = SceneResult.from_payload(request["result"]), read_label_map(request["reference"])
    response: dict[str, Any] = {}
    if "scores" in request["outputs"]:
        response["scores"] = evaluate(result.label_map, reference, request["region"]).facts()
    if "overlays" in request["outputs"]:
        response |= {"reference": reference.image, "errors": classify_errors(result.label_map.image, reference.image)}
    if "distances" in request["outputs"]:
        response["distances"] = _measure_distances(result, reference.image)
    return response


def _measure_distances(result: SceneResult, reference: sitk.Image) -> dict[str, Any]:
    reference_meshes, meshes = build_label_meshes(reference), {}
    for key, mesh in build_meshes(result.build_subvoxel()).items():
        if target := reference_meshes.get(key):
            target_points = np.vstack([target.points, target.points[target.triangles].mean(axis=1)])
            meshes[key] = encode_mesh(mesh, compute_nearest_distances(mesh.points, target_points))
    return meshes
