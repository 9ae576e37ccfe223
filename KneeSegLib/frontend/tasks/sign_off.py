"""Bind a reader's sign-off to a result's current voxels."""

from typing import Any

from KneeSegLib.core.metadata import SignOff
from KneeSegLib.frontend.results import SceneResult
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.io.label_provenance import sign_labels


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return the `checksum` of `result`, and its `metadata` with the sign-off of `reader` and their `comment`."""
    context.progress(0, "Signing off")
    result, sign_off = (
        SceneResult.from_payload(request["result"]),
        SignOff(request["reader"], comment=request["comment"]),
    )
    metadata = sign_labels(result.label_map.image, result.label_map.metadata, sign_off)
    return {"checksum": result.checksum, "metadata": metadata.to_json()}
