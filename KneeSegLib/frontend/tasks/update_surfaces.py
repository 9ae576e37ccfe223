"""Rebuild a result's surfaces after an edit, or after its scene was loaded."""

from typing import Any

from KneeSegLib.frontend.meshes import encode_meshes
from KneeSegLib.frontend.results import SceneResult
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.prediction.meshes import build_meshes


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return the `checksum` of `result`, and its `meshes` if `build_meshes` is set."""
    context.progress(0, "Updating the surfaces")
    result = SceneResult.from_payload(request["result"])
    meshes = encode_meshes(build_meshes(result.build_subvoxel())) if request["build_meshes"] else None
    return {"checksum": result.checksum, "meshes": meshes}
