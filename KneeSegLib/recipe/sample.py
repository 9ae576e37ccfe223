"""Simulates the sample knee from the deformation model's mean shape, which is no one person's."""

import numpy as np

from KneeSegLib.core.constants import SAMPLE_LABELS, SAMPLE_SCAN
from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.core.structures import PAIRED_STRUCTURES
from KneeSegLib.deformation.model import DeformationModel
from KneeSegLib.geometry.grid import Grid
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.io.images import write_image
from KneeSegLib.io.label_maps import write_labels
from KneeSegLib.simulation.acquisition import Scanner
from KneeSegLib.simulation.anatomy import Anatomy
from KneeSegLib.simulation.bank_builder import build_single_bank, place_phantom
from KneeSegLib.simulation.generic_atlas import build_generic_atlas
from KneeSegLib.simulation.phantom import Phantom, Posture
from KneeSegLib.simulation.sequences import SEQUENCE_CONTRASTS


def write_sample(model: DeformationModel) -> None:
    """Overwrite the bundled sample scan, and its labels of the structures that every method finds."""
    knee, rng = {key: part.reference for key, part in model.part_models.items()}, np.random.default_rng(3)
    phantom = Phantom.from_knee(knee, build_generic_atlas(model))
    grid = Grid.from_center([192, 200, 84], [0.6, 0.6, 1.2], phantom.flexion_center - [4, 8, 0])
    placement = place_phantom(phantom, Posture(flexion=4), warp_mm=0.7)
    anatomy = Anatomy(build_single_bank(phantom), placement, grid.with_spacing(0.6), rng)
    rendering, orientation = anatomy.render_contrast(SEQUENCE_CONTRASTS["dess"]), ImageOrientation.from_grid(grid)
    scan = rendering.acquire_scan(Scanner(noise=0.035), grid, rng)
    write_image(orientation.to_image(np.minimum(scan.values * 70, 255).astype(np.uint8)), SAMPLE_SCAN)
    labels = rendering.rasterize_labels(grid).values
    labels *= np.isin(labels, [structure.label for structure in PAIRED_STRUCTURES])
    write_labels(orientation.to_image(labels), SAMPLE_LABELS, SegmentationMetadata(side="right"))
