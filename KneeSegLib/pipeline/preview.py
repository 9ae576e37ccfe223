"""Approximate bones, to display while the rest of a knee is being segmented."""

from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.structures import BONE_PAIRS
from KneeSegLib.geometry.grid import Volume
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.geometry.resampling import resample_linear

_SPACING_MM = 1.0


def build_preview_labels(coarse_probabilities: Mapping[str, Volume], orientation: ImageOrientation) -> sitk.Image:
    """Label the femur, tibia and patella where their coarse probabilities exceed 0.5, on a 1 mm grid in LPS."""
    grid = next(iter(coarse_probabilities.values())).grid.with_spacing(_SPACING_MM)
    labels = np.zeros(grid.shape, np.uint8)
    for pair in BONE_PAIRS:
        if probabilities := coarse_probabilities.get(pair.key):
            labels[resample_linear(probabilities, grid).values > 0.5] = pair.bone.label
    return orientation.to_physical_image(Volume(labels, grid))
