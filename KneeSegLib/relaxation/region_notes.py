"""Notes on regions whose relaxation times are less representative than the others'."""

from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk

from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.morphometry.measurement import Measurement
from KneeSegLib.morphometry.nomenclature import PLATES
from KneeSegLib.relaxation.statistics import MIN_TISSUE_FRACTION, LayerStatistics

_MIN_VISIBLE_FRACTION = 0.9


def describe_truncated_regions(
    measurement: Measurement, transforms: Mapping[str, Affine], scan: sitk.Image
) -> list[str]:
    """Return a note on the plates of which less than 90 % lies in `scan`. `transforms` lead from the labels to it."""
    orientation, names = ImageOrientation.from_image(scan), []
    for bone_key in transforms.keys() & measurement.bone_surfaces.keys():
        surface = measurement.bone_surfaces[bone_key]
        to_scan = orientation.to_lps.inverse() @ transforms[bone_key] @ measurement.knee.orientation.to_lps
        footprint = surface.regions.footprint
        is_visible = orientation.grid.contains_points(to_scan(surface.fit.to_scan(surface.regions.points[footprint])))
        plates = surface.regions.plate[footprint]
        names += [name for name in np.unique(plates) if is_visible[plates == name].mean() < _MIN_VISIBLE_FRACTION]
    listed_names = ", ".join(name for name in PLATES if name in names)
    return [f"The field of view cuts these plates, so their times are of a part: {listed_names}."] if names else []


def describe_mixed_regions(regions: Mapping[str, Mapping[str, LayerStatistics]]) -> list[str]:
    """Return a note on the regions in which even the purest voxels of a layer contain over 10 % of other tissue."""
    names = [
        name
        for name, layers in regions.items()
        if any((layer.tissue_fraction or 1) < MIN_TISSUE_FRACTION for layer in layers.values())
    ]
    cause = "Times are withheld where the voxels are too large to be free of adjacent tissue"
    return [f"{cause}, in layers of: {', '.join(names)}."] if names else []
