"""Write every output of a result."""

from typing import Any

from KneeSegLib.frontend.results import SceneResult
from KneeSegLib.frontend.scans import read_original_scan
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.pipeline.export import export


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Export `result` with its `scan` into the new `output_directory`, under the code `case`."""
    context.progress(0, "Measuring and exporting")
    result = SceneResult.from_payload(request["result"])
    export(
        result.label_map,
        everything=request["output_directory"],
        scan=read_original_scan(request["scan"], context.directory),
        case=request["case"],
        subvoxel=result.read_stored_subvoxel(),
    )
    return {}
