"""Fusing the predictions of a study's series."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from KneeSegLib.core.structures import STRUCTURE_BY_KEY
from KneeSegLib.fusion.likelihood import apply_signal_likelihood
from KneeSegLib.fusion.weighting import AlignedSeries, Observation, fuse_maps, list_pair_observations
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.prediction.postprocessing import keep_largest_component
from KneeSegLib.prediction.prediction import Prediction

_PADDING_MM = 3.0


def fuse_predictions(best: AlignedSeries, others: Sequence[AlignedSeries]) -> Prediction:
    """Estimate each structure that `best` has from all the series, in the anatomical frame of `best`."""
    fractions, unpaired = dict(best.prediction.fractions), dict(best.prediction.unpaired)
    for key in fractions:
        bone, bone_and_cartilage = fuse_maps(list_pair_observations([best, *others], key))
        fractions[key] = bone, bone_and_cartilage
        keep_largest_component(fractions[key])
    for key in unpaired:
        parent = STRUCTURE_BY_KEY[key].parent or key
        # A series that did not find a structure abstains: its plane or its contrast may hide it.
        observations = [
            Observation(series, [_pad_volume(series.prediction.unpaired[key])], series.transforms[parent], key)
            for series in (best, *others)
            if parent in series.transforms and key in series.prediction.unpaired
        ]
        if parent in best.transforms:
            [unpaired[key]] = fuse_maps(observations)
            # Cartilage and bone vary too much in signal to gain from this.
            if len(observations) > 1 and STRUCTURE_BY_KEY[key].tissue == "meniscus":
                unpaired[key] = apply_signal_likelihood(unpaired[key], observations)
    return replace(best.prediction, fractions=fractions, unpaired=unpaired)


def _pad_volume(volume: Volume) -> Volume:
    """Add a margin of zeros, into which other series may extend a structure."""
    width = int(np.ceil(_PADDING_MM / volume.grid.spacing.min()))
    values = np.pad(volume.values, width)
    return Volume(values, Grid.from_center(values.shape, volume.grid.spacing, volume.grid.center))
