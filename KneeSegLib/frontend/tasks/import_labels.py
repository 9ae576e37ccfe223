"""Convert segments from elsewhere to a result."""

import os
from typing import Any

from KneeSegLib.frontend.results import encode_result
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.io.image_metadata import METADATA_KEY
from KneeSegLib.io.image_paths import get_image_suffix
from KneeSegLib.io.images import read_image
from KneeSegLib.io.label_maps import read_label_map
from KneeSegLib.io.label_provenance import read_stored_metadata


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Return a result with the provenance in the tags of `segments`, or else in the header of their file `path`."""
    context.progress(0, "Reading the labels")
    image, path = request["segments"], request["path"]
    if not read_stored_metadata(image).made_by_kneeseg and get_image_suffix(path) and os.path.isfile(path):
        image.SetMetaData(METADATA_KEY, read_stored_metadata(read_image(path)).to_json())
    label_map = read_label_map(image)
    summary = label_map.metadata.to_dict() | {
        "slice_spacing_mm": label_map.metadata.slice_spacing or max(image.GetSpacing()),
        "import_notes": label_map.describe_unrecognized(),
    }
    return encode_result(label_map, summary, None)
