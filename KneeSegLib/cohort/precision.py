"""The smallest detectable change (SDC): 1.96 standard deviations of the change between two scans of a stable knee."""

import math
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from KneeSegLib.io.json_files import read_json_object
from KneeSegLib.morphometry.nomenclature import COMPARTMENTS, SUBREGIONS, UNITS

Basis = Literal["joint", "separate"]
"""Whether the two visits were segmented together."""
PRECISION_PATH = Path(__file__).parents[1] / "data" / "rescan-precision.json"
RELATIVE_MEASURES = ("VC", "tAB", "cAB")
"""Their error is stored as a fraction of the value, because it grows with the region."""
_NORMAL_QUANTILE = 1.96


class Difference(NamedTuple):
    """The change of one measure, and its smallest detectable change."""

    value: float
    detectable_change: float


def get_region_class(region: str) -> str:
    """Return "plate" or "subregion". The errors are pooled over the regions of a class."""
    return "subregion" if region in SUBREGIONS else "plate"


def compute_detectable_change(region: str, measure: str, value: float, basis: Basis) -> float:
    """Return the SDC of `measure`, in its unit, for a region in which it has `value`."""
    deviation = float(_read_precision()[basis][get_region_class(region)][measure])
    if region in COMPARTMENTS and UNITS[measure] == "mm":  # The sum of two plates' thicknesses.
        deviation *= math.sqrt(2)
    return _NORMAL_QUANTILE * deviation * (value if measure in RELATIVE_MEASURES else 1)


def compute_detectable_time_change(region: str, time_ms: float, sampling_variance: float) -> float:
    """Return the SDC in ms of a mean relaxation time near `time_ms`.

    Simulated cartilage is uniform, so the `sampling_variance` of the two means, in ms2, adds the knee's own scatter.
    """
    deviation = float(_read_precision()["relaxometry"][get_region_class(region)]) * time_ms
    return _NORMAL_QUANTILE * math.sqrt(deviation**2 + sampling_variance)


def describe_detectable_change() -> str:
    """Return sentences on what the SDC means and what it was measured on."""
    return (
        "A change below its smallest detectable change (SDC) cannot be told from measurement error in one knee. "
        f"The SDC comes from {_read_precision()['source']}; "
        "real scans, and labels from elsewhere, can have larger errors. Automatic labels understate diffuse thinning."
    )


@cache
def _read_precision() -> dict[str, Any]:
    return read_json_object(PRECISION_PATH)
