"""`auto`: a coarse network, the deformation model fitted to its bones, and a fine network around the fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from KneeSegLib.core.constants import AUTO
from KneeSegLib.core.errors import NO_KNEE_MESSAGE, InputError, SegmentationError
from KneeSegLib.core.progress import Progress
from KneeSegLib.core.settings import AutoSettings
from KneeSegLib.core.structures import BONE_PAIR_BY_KEY, STRUCTURES, TIBIA, UNPAIRED_STRUCTURES
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.deformation.fit import KneeFit
from KneeSegLib.deformation.fitting import fit_to_memberships
from KneeSegLib.geometry.grid import Array, Grid, Volume, create_enclosing_grid
from KneeSegLib.models.manifest import NetworkRecord
from KneeSegLib.models.model import Model
from KneeSegLib.network.blocks import build_network_input
from KneeSegLib.network.inference import predict_probabilities
from KneeSegLib.network.prior import build_prior
from KneeSegLib.network.runtime import create_session
from KneeSegLib.prediction.fractions import ClassProbabilities, compute_expected_dice
from KneeSegLib.prediction.postprocessing import POSTPROCESSING_STEPS, PairMaps
from KneeSegLib.prediction.prediction import LocalizationResult, Prediction
from KneeSegLib.prediction.unpaired import extract_unpaired, get_class_name
from KneeSegLib.preprocessing.normalization import Scan

MIN_FIT_CORRELATION = 0.93
"""Below this correlation, other orientations are tried."""
_BOX_MARGIN_MM = 5
_UNPAIRED_MARGINS_MM = np.array([[0, 0, 8], [30, 16, 8]])
"""Below and above the tibia's box along each axis, so that it holds the cruciate ligaments and the fibula."""


@dataclass(frozen=True, eq=False)
class NetworkInput:
    image: Volume
    prior: Array | None = None
    roi_mask: Array | None = None
    """Like `prior`, at half the image's resolution."""


def get_network(model: Model, stage: str) -> NetworkRecord:
    """Return the record of the "coarse", "fine" or "unpaired" network. Raise InputError if `model` lacks it."""
    if stage not in (networks := model.get_method_config(AUTO).networks):
        raise InputError(f"The model is damaged: its manifest has no {stage} network.")
    return networks[stage]


def preload_networks(model: Model) -> None:
    """Create the sessions of `model`, so that a later segmentation finds them cached."""
    for network in model.get_method_config(AUTO).networks.values():
        model.parse_file(network.file, create_session)


def run_network(model: Model, stage: str, inputs: NetworkInput, is_mirrored: bool = False) -> Array:
    """Compute uint8 probabilities (classes, *inputs.image.grid.shape), optionally from the mirror image."""
    network, flip = get_network(model, stage), np.s_[..., :: -1 if is_mirrored else 1]
    prior, roi_mask = (None if values is None else values[flip] for values in (inputs.prior, inputs.roi_mask))
    session, packed = (
        model.parse_file(network.file, create_session),
        build_network_input(inputs.image.values[flip], prior),
    )
    return predict_probabilities(session, packed, len(network.classes), len(network.widths), roi_mask)[flip]


def build_coarse_input(scan: Scan, model: Model) -> NetworkInput:
    """Resample the whole scan for the coarse network."""
    network = get_network(model, "coarse")
    return NetworkInput(scan.resample_to(scan.volume.grid.with_spacing(network.spacing, 2 ** len(network.widths))))


def predict_coarse(scan: Scan, model: Model, mirrorings: tuple[bool, ...]) -> list[dict[str, Volume]]:
    """Compute the probabilities of the classes that are structures, by name, for each of `mirrorings`."""
    inputs, classes = build_coarse_input(scan, model), get_network(model, "coarse").classes
    region = inputs.image.grid.get_region(scan.volume.grid.low, scan.volume.grid.high)
    grid = inputs.image.grid[region]
    weights = scan.get_acquired_mask(grid) / np.float32(255)
    names = [name for name in classes if any(get_class_name(structure, classes) == name for structure in STRUCTURES)]
    views = (run_network(model, "coarse", inputs, is_mirrored) for is_mirrored in mirrorings)
    return [{name: Volume(view[classes.index(name)][region] * weights, grid) for name in names} for view in views]


def locate_knee(scan: Scan, model: Model, settings: AutoSettings) -> LocalizationResult:
    """Fit the deformation model to the coarse bones. The mirror image's are averaged in, so neither side is favored."""
    plain, mirrored = predict_coarse(scan, model, (False, True))
    means, agreement = {}, {}
    for name, volume in plain.items():
        first, second = volume.values, mirrored[name].values
        means[name] = volume.with_values((first + second) / 2)
        agreement[name] = float(2 * np.vdot(first, second) / (np.vdot(first, first) + np.vdot(second, second) + 1))
    bones = {key: means[key] for key in BONE_PAIR_BY_KEY}
    grid = next(iter(bones.values())).grid
    fit = fit_to_memberships(model.get_deformation_model_with(bones), bones, Volume(scan.get_acquired_mask(grid), grid))
    return LocalizationResult(fit, means, agreement)


def score_orientation(scan: Scan, model: Model) -> float:
    """Score how confidently the coarse network sees a femur above a tibia, with a patella in front."""
    [probabilities] = predict_coarse(scan, model, (False,))
    bones = (probabilities[key].values for key in BONE_PAIR_BY_KEY)
    return float(sum(np.square(bone).sum() / (bone.sum() + 1500) for bone in bones))


def build_fine_input(
    scan: Scan, model: Model, fit: KneeFit
) -> tuple[NetworkInput, dict[str, Grid], Callable[[str], Volume]]:
    """Resample the box around the fitted bones for the fine network.

    Returns:
        The input, each bone's box, and a function from a bone's key to the fit's distance map around that box.

    Raises:
        SegmentationError: If no fitted bone lies in the scan.
    """
    bounds, network = scan.volume.grid, get_network(model, "fine")
    regions = {key: part_fit.get_bounding_box(bounds, _BOX_MARGIN_MM) for key, part_fit in fit.part_fits.items()}
    if not (boxes := {key: bounds[region] for key, region in regions.items() if region}):
        raise SegmentationError(NO_KNEE_MESSAGE)
    grid = create_enclosing_grid(list(boxes.values()), network.spacing, 2 ** len(network.widths))
    half_grid = grid.with_spacing(2 * network.spacing)

    @cache
    def get_distances(key: str) -> Volume:
        region = half_grid.get_region(boxes[key].low - _BOX_MARGIN_MM, boxes[key].high + _BOX_MARGIN_MM)
        return fit.part_fits[key].compute_distance_map(half_grid[region], band_width_mm=4)

    if not network.prior_channels:
        return NetworkInput(scan.resample_to(grid)), boxes, get_distances
    prior = build_prior(dict(zip(boxes, map_in_threads(get_distances, boxes), strict=True)), half_grid)
    return NetworkInput(scan.resample_to(grid), prior, prior.max(axis=0) > 0), boxes, get_distances


def build_unpaired_input(scan: Scan, model: Model, boxes: dict[str, Grid]) -> NetworkInput:
    """Resample the surroundings of the tibia's box in `boxes` for the network of the unpaired structures."""
    network, bounds = get_network(model, "unpaired"), scan.volume.grid
    box = boxes.get(TIBIA.key) or next(iter(boxes.values()))
    box = bounds[bounds.get_region(box.low - _UNPAIRED_MARGINS_MM[0], box.high + _UNPAIRED_MARGINS_MM[1])]
    return NetworkInput(scan.resample_to(box.with_spacing(network.spacing, 2 ** len(network.widths))))


def _predict_classes(
    model: Model, stage: str, inputs: NetworkInput, fit: KneeFit, thorough: bool
) -> ClassProbabilities:
    # The network always sees a right knee, so that a mirrored scan gives the mirrored result.
    values = run_network(model, stage, inputs, fit.side == "left")
    if thorough:
        other = run_network(model, stage, inputs, fit.side != "left")
        values = (values >> 1) + (other >> 1) + ((values | other) & 1)
    return ClassProbabilities(values, inputs.image.grid, get_network(model, stage).classes)


def predict_segmentation(
    scan: Scan,
    model: Model,
    settings: AutoSettings,
    progress: Progress,
    localization: LocalizationResult,
    unpaired_view_count: int = 2,
) -> Prediction:
    """Run the fine network around the fit of `localization`, and then the model's post-processing steps.

    `unpaired_view_count` is 2 to run the unpaired network on the mirror image too, 1 not to, and 0 to skip it.
    """
    config, fit = model.get_method_config(AUTO), localization.fit
    if unknown_steps := set(config.postprocessing) - POSTPROCESSING_STEPS.keys():
        raise InputError(f"The model needs the post-processing step {unknown_steps.pop()!r}. Update KneeSeg.")
    progress(0, "Finding the boundaries")
    inputs, boxes, get_distances = build_fine_input(scan, model, fit)
    sources = []
    if "unpaired" in config.networks and unpaired_view_count:
        unpaired_inputs = build_unpaired_input(scan, model, boxes)
        sources.append(_predict_classes(model, "unpaired", unpaired_inputs, fit, unpaired_view_count > 1).to_volumes())
        # The coarse network sees more of a bone's shaft.
        coarse = localization.coarse_probabilities
        keys = (structure.key for structure in UNPAIRED_STRUCTURES if structure.is_bone and structure.key in coarse)
        sources.append({key: coarse[key].with_values(255 * coarse[key].values) for key in keys})
    probabilities = _predict_classes(model, "fine", inputs, fit, settings.thorough)
    progress(0.8, "Cleaning up")
    regions = {key: probabilities.grid.get_region(box.low - 2, box.high + 2) for key, box in boxes.items()}

    def compute_pair_maps(key: str) -> PairMaps:
        maps = probabilities.compute_pair_fractions(BONE_PAIR_BY_KEY[key], regions[key])
        for step in config.postprocessing:
            POSTPROCESSING_STEPS[step](maps, inputs.image, partial(get_distances, key))
        return maps

    fractions = dict(zip(boxes, map_in_threads(compute_pair_maps, boxes), strict=True))
    expected_dice = {
        name: compute_expected_dice(probabilities[name][region])
        for key, region in regions.items()
        for name in (key, BONE_PAIR_BY_KEY[key].cartilage.key)
    }
    unpaired = extract_unpaired([probabilities.to_volumes(), *sources], config.structures, fit.part_fits)
    expected_dice |= {key: compute_expected_dice(volume.values) for key, volume in unpaired.items()}
    unpaired = {key: volume.with_values(volume.values / np.float32(255)) for key, volume in unpaired.items()}
    return Prediction(
        fractions, fit, localization.coarse_probabilities, expected_dice, unpaired, localization.mirror_agreement
    )
