"""Apply correction clicks to a result."""

from typing import Any

from KneeSegLib.core.structures import BONE_PAIRS
from KneeSegLib.correction.clicks import Click
from KneeSegLib.correction.correct import correct_segmentation
from KneeSegLib.frontend.labels import compute_checksum
from KneeSegLib.frontend.meshes import encode_meshes
from KneeSegLib.frontend.results import SceneResult
from KneeSegLib.frontend.task_context import TaskContext
from KneeSegLib.io.subvoxel_files import pack_subvoxel
from KneeSegLib.prediction.meshes import build_meshes


def run_task(request: dict[str, Any], context: TaskContext) -> dict[str, Any]:
    """Apply all `clicks` to `result`. The meshes are those that they change, and those of `stale_keys`."""
    context.progress(0, "Correcting")
    result = SceneResult.from_payload(request["result"])
    original = result.build_subvoxel()
    clicks = [Click(tuple(click["position"]), click["structure"], click["kind"]) for click in request["clicks"]]
    corrected = correct_segmentation(original, clicks) if clicks else original
    keys = {*corrected.find_changed_keys(original), *request["stale_keys"]}
    for pair in BONE_PAIRS:  # A cartilage's mesh shares its base with its bone's.
        if keys & {pair.bone.key, pair.cartilage.key}:
            keys |= {pair.bone.key, pair.cartilage.key}
    labels = corrected.labels
    return {
        "labels": labels,
        "checksum": compute_checksum(labels),
        "changed_keys": sorted(keys),
        "meshes": encode_meshes(build_meshes(corrected, keys)),
        "subvoxel": pack_subvoxel(corrected) if clicks else result.packed_subvoxel,
    }
