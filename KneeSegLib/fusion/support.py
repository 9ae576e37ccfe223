"""Whether the series of a study together support the thickness of each fused cartilage."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np

from KneeSegLib.core.constants import PLANES
from KneeSegLib.core.structures import BONE_PAIR_BY_KEY
from KneeSegLib.fusion.weighting import AlignedSeries, Observation, list_pair_observations
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.geometry.resampling import smooth_volume
from KneeSegLib.prediction.cartilage_masks import compute_cartilage_mask
from KneeSegLib.prediction.fractions import Fractions

DISAGREEMENT_REASON = "the series disagree on the cartilage's thickness"
UNRESOLVED_REASON = "only thick slices of one plane could be registered to this bone"
_SAMPLE_SPACING_MM, _BAND_SIGMA_MM, _MIN_BAND_DENSITY = 1.1, 1.0, 0.02
_MIN_COVERED_FRACTION = 0.7


def find_unsupported_thickness(
    fused: Fractions,
    all_series: Sequence[AlignedSeries],
    withheld: Mapping[str, str],
    max_error: float,
    clear_series: Collection[AlignedSeries],
) -> dict[str, str]:
    """Return, by cartilage key, why its fused thickness must not be measured.

    Thickness is supported if series of two planes agree with each other and with the fused volume, or if the best
    series supports it alone and agrees with that volume. To agree is to differ by at most `max_error`.

    Args:
        fused: The fused maps.
        all_series: The series that were fused, the best one first.
        withheld: The reasons for the best series alone.
        max_error: The tolerated error of a cartilage's mean thickness, as a fraction.
        clear_series: The series whose contrast shows the cartilage's base. The others share a bias, so an agreeing
            pair must include one of these.
    """
    reasons = dict(withheld)
    for key, maps in fused.items():
        cartilage_key, observations = BONE_PAIR_BY_KEY[key].cartilage.key, list_pair_observations(all_series, key)
        if _is_unresolved([observation.series for observation in observations], all_series):
            reasons[cartilage_key] = UNRESOLVED_REASON
        elif len(observations) > 1 and (differences := _compare_volumes(maps, observations)):
            axes = [observation.series.spacings.argmax() for observation in observations]
            is_clear = [observation.series in clear_series for observation in observations]
            if any(
                axes[first] != axes[second]
                and (is_clear[first] or is_clear[second])
                and np.ptp([0, differences[first], differences[second]]) <= max_error
                for first, second in combinations(range(len(axes)), 2)
            ):
                reasons.pop(cartilage_key, None)
            elif abs(differences[0]) > max_error:
                reasons[cartilage_key] = DISAGREEMENT_REASON
    return reasons


def _is_unresolved(registered: Sequence[AlignedSeries], all_series: Sequence[AlignedSeries]) -> bool:
    """Return whether an axis is resolved only by series in which the bone was not registered."""
    spacings, study_spacings = (np.min([item.spacings for item in group], axis=0) for group in (registered, all_series))
    if np.array_equal(spacings, study_spacings):
        return False
    from KneeSegLib.morphometry.withholding import MAX_SLICE_SPACING_MM  # imports SciPy

    return bool(np.any((spacings > study_spacings) & (spacings > [MAX_SLICE_SPACING_MM[plane] for plane in PLANES])))


def _compare_volumes(maps: tuple[Volume, Volume], observations: Sequence[Observation]) -> list[float]:
    """Return each series' cartilage volume over the fused one's, minus 1; NaN if it covers too little of it."""
    cartilage = maps[0].with_values(compute_cartilage_mask(*(volume.values for volume in maps)))
    if not cartilage.values.any():
        return []
    cartilage = cartilage[cartilage.grid.get_bounding_box(cartilage.values, 3 * _BAND_SIGMA_MM)]
    density = smooth_volume(cartilage, _BAND_SIGMA_MM, cartilage.grid.with_spacing(_SAMPLE_SPACING_MM))
    points = density.grid.get_mask_points(density.values > _MIN_BAND_DENSITY)
    fused_mask = compute_cartilage_mask(*(interpolate_values(volume, points) for volume in maps))

    def compute_difference(observation: Observation) -> float:
        is_covered: Array = observation.compute_coverage(points) > 0
        fused_count = np.count_nonzero(fused_mask & is_covered)
        if fused_count <= _MIN_COVERED_FRACTION * np.count_nonzero(fused_mask):
            return np.nan
        mask = compute_cartilage_mask(*(observation.sample_map(volume, points) for volume in observation.maps))
        return float(np.count_nonzero(mask & is_covered) / fused_count - 1)

    return [compute_difference(observation) for observation in observations]
