"""Whether a scan's contrast shows where cartilage meets bone.

Deep cartilage and the menisci both have a short T2. Where the menisci are brighter than marrow, so is deep cartilage;
where they are darker, the marrow's own edge marks the bone. If they match, as on long echoes with fat suppression,
neither edge shows, and a network places the base by the usual thickness.
"""

import numpy as np

from KneeSegLib.core.structures import STRUCTURE_BY_KEY, TIBIA
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.resampling import smooth_volume
from KneeSegLib.prediction.cartilage_masks import compute_cartilage_mask
from KneeSegLib.prediction.prediction import Prediction
from KneeSegLib.preprocessing.normalization import Scan
from KneeSegLib.quality_control.uncertainty import subsample_volume

HIDDEN_BASE_REASON = "deep cartilage is as dark as bone in this contrast, as on long echoes"
_MIN_RELATIVE_CONTRAST = 0.1
_SPACING_MM, _CORE_PROBABILITY, _BRIGHT_QUANTILE = 1.0, 0.7, 0.7


def is_base_hidden(scan: Scan, prediction: Prediction) -> bool:
    """Compare the menisci with the tibia's marrow and cartilage, which lie beside them. False if one is missing."""

    def sample_signal(mask: Volume) -> Array:
        return np.asarray(scan.resample_to(mask.grid).values[mask.values])

    menisci = [
        sample_signal(volume.with_values(volume.values > _CORE_PROBABILITY))
        for key, volume in prediction.unpaired.items()
        if STRUCTURE_BY_KEY[key].tissue == "meniscus"
    ]
    if not sum(map(len, menisci)) or TIBIA.key not in prediction.fractions:
        return False
    bone, outer = (subsample_volume(volume, _SPACING_MM) for volume in prediction.fractions[TIBIA.key])
    if not (cartilage_mask := compute_cartilage_mask(bone.values, outer.values)).any():
        return False
    region = bone.grid.get_bounding_box(cartilage_mask, 5)
    bone, cartilage = bone[region], bone.with_values(cartilage_mask)[region]
    is_marrow = (smooth_volume(bone, 1.0).values > 0.85) & (smooth_volume(cartilage, 1.5).values > 0.06)
    if not is_marrow.any():
        return False
    meniscus, marrow = np.median(np.concatenate(menisci)), np.median(sample_signal(bone.with_values(is_marrow)))
    bright_cartilage = np.quantile(sample_signal(cartilage), _BRIGHT_QUANTILE)
    return bool(abs(meniscus - marrow) < _MIN_RELATIVE_CONTRAST * (bright_cartilage - min(meniscus, marrow)))
