"""The change of the mean relaxation times between two visits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from KneeSegLib.cohort.precision import Difference, compute_detectable_time_change
from KneeSegLib.cohort.records import RelaxometryRecord

_PARAMETER_TOLERANCE = 0.1


@dataclass(frozen=True)
class TimeChange:
    """The change of one quantity.

    Attributes:
        differences: By region and layer. None if a visit has no mean, or the protocols differ.
        protocol_difference: What differs between the visits' relaxometry; "" if they are comparable.
    """

    quantity: str
    differences: dict[tuple[str, str], Difference | None]
    protocol_difference: str


def assess_time_change(baseline: RelaxometryRecord | None, follow_up: RelaxometryRecord | None) -> TimeChange | None:
    """Subtract the visits' means, or return None if a visit has no fit."""
    if not (baseline and follow_up and baseline.result.get("regions") and follow_up.result.get("regions")):
        return None
    before, after = baseline.result, follow_up.result
    protocol_difference = _describe_protocol_difference(before, after)
    differences = {
        (region, layer): None if protocol_difference else _subtract_means(region, later_layers[layer], statistics)
        for region, layers in before["regions"].items()
        if (later_layers := after["regions"].get(region))
        for layer, statistics in layers.items()
    }
    return TimeChange(before["quantity"], differences, protocol_difference)


def _describe_protocol_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    if first["quantity"] != second["quantity"]:
        return "quantity"
    parameters, other_parameters = ([*item["times_ms"], *(item.get("dess") or {}).values()] for item in (first, second))
    if len(parameters) != len(other_parameters) or not all(
        math.isclose(*pair, rel_tol=_PARAMETER_TOLERANCE) for pair in zip(parameters, other_parameters, strict=True)
    ):
        return "sequence parameters"
    return "signal model" if first.get("model") != second.get("model") else ""


def _subtract_means(region: str, after: Mapping[str, Any], before: Mapping[str, Any]) -> Difference | None:
    if before["mean_ms"] is None or after["mean_ms"] is None:
        return None
    variance = sum(item["sd_ms"] ** 2 / item["voxels"] for item in (before, after))
    detectable_change = compute_detectable_time_change(region, (before["mean_ms"] + after["mean_ms"]) / 2, variance)
    return Difference(after["mean_ms"] - before["mean_ms"], detectable_change)
