"""Read one case of a batch, for review."""

from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from KneeSegLib.cohort.case_directory import SUBVOXEL_FILE
from KneeSegLib.cohort.review import Worklist
from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.frontend.results import encode_result
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.io.label_maps import read_label_map
from KneeSegLib.io.subvoxel_files import read_subvoxel
from KneeSegLib.prediction.subvoxel import apply_label_edits


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return the `scan`, its `window` and the `result` of the case `code`. Labels stand in for a missing scan."""
    context.progress(0, "Opening the case")
    worklist = Worklist(request["batch_directory"])
    case = next(case for case in worklist.cases if case.code == request["code"])
    label_map, summary = read_label_map(case.labels), case.state.metadata or {}
    metadata = label_map.metadata if label_map.metadata.made_by_kneeseg else SegmentationMetadata.from_dict(summary)
    is_edited = metadata.made_by_kneeseg and (metadata.edited or case.correction is not None)
    label_map = replace(label_map, metadata=replace(metadata, edited=is_edited))
    subvoxel = read_subvoxel(path) if (path := case.path / SUBVOXEL_FILE).exists() else None
    is_usable = subvoxel is not None and subvoxel.matches_grid(label_map.image)
    subvoxel = apply_label_edits(subvoxel, label_map.image) if subvoxel and is_usable else None
    scan = worklist.scan(case).image if worklist.has_scan(case) else label_map.image
    return {
        "scan": scan,
        # Slicer would compute a histogram of all the voxels on its GUI thread.
        "window": np.nanquantile(sitk.GetArrayViewFromImage(scan)[::2, ::4, ::4], [0.001, 0.999]).tolist(),
        "result": encode_result(label_map, {**metadata.to_dict(), **summary}, subvoxel),
    }
