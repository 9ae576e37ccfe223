"""Detection of planted cartilage defects on simulated DESS-like scans, which are cached in WORK.

The environment variables SUBJECT_COUNT, SPLIT and MODEL replace the 8 test subjects and the bundled model.
"""

import json
import os
from functools import reduce

import numpy as np
import SimpleITK as sitk
from common import WORK, list_first_visits, load_phantom, main, show, to_image
from scipy.spatial import KDTree

import KneeSegLib
from KneeSegLib.core.structures import PAIRED_STRUCTURES
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Grid
from KneeSegLib.io.images import write_image
from KneeSegLib.simulation.acquisition import Scanner
from KneeSegLib.simulation.anatomy import Anatomy
from KneeSegLib.simulation.bank_builder import build_single_bank, place_phantom
from KneeSegLib.simulation.cartilage_loss import compute_hole, find_covered_points
from KneeSegLib.simulation.sequences import SEQUENCE_CONTRASTS

SUBJECT_COUNT, MODEL = int(os.environ.get("SUBJECT_COUNT", 8)), os.environ.get("MODEL")
SPLIT = os.environ.get("SPLIT", "test")
DIAMETERS_MM = {"femur": (6, 6, 8, 10), "tibia": (6, 8), "patella": (6,)}
MIN_SEPARATION_MM = 18
GRID = Grid.from_center([280, 300, 144], [0.36, 0.36, 0.7])


def draw_holes(anatomy, rng):
    """Draw separate holes, each uniformly among the positions where it lies wholly in cartilage of 1 mm or more."""
    holes = []
    for bone, diameters in DIAMETERS_MM.items():
        points = rng.permutation(find_covered_points(anatomy, bone))
        surface = np.abs(anatomy.compute_field(bone)) < anatomy.grid.spacing[0] / 2
        is_thin = anatomy.compute_field(bone) - anatomy.compute_field(f"{bone}_outer") <= 1
        rim_distances = KDTree(anatomy.grid.get_mask_points(surface & is_thin)).query(points)[0]
        for diameter in diameters:
            is_allowed = rim_distances > diameter / 2
            for _, center, _ in holes:
                is_allowed &= np.linalg.norm(points - center, axis=1) > MIN_SEPARATION_MM
            if is_allowed.any():
                holes.append((bone, points[is_allowed.argmax()], diameter))
    return holes


def simulate_subject(index, directory):
    """Store a subject's scans and true labels, without and with planted holes."""
    rng, phantom = np.random.default_rng(index), load_phantom(list_first_visits(SPLIT)[index])
    to_knee = Affine.from_point_pair(np.zeros(3), phantom.flexion_center - [-2, 12, 0])
    anatomy = Anatomy(build_single_bank(phantom), place_phantom(phantom, None, to_knee), GRID.with_spacing(0.6), rng)
    holes = draw_holes(anatomy, rng)
    loss = reduce(np.maximum, (compute_hole(anatomy, bone, center, size / 2) for bone, center, size in holes))
    directory.mkdir(exist_ok=True)
    for name, cartilage_loss in (("intact", 0.0), ("planted", loss)):
        rendering = anatomy.render_contrast(SEQUENCE_CONTRASTS["dess"], cartilage_loss=cartilage_loss)
        scan = rendering.acquire_scan(Scanner(), GRID, rng)
        sitk.WriteImage(
            to_image(scan.with_values(np.rint(scan.values * 400).astype(np.int16))), directory / f"{name}.nrrd"
        )
        write_image(to_image(rendering.rasterize_labels(GRID)), directory / f"{name}-reference.nrrd")
    stored_holes = [{"lps_mm": center[::-1].tolist(), "diameter_mm": size} for _, center, size in holes]
    (directory / "holes.json").write_text(json.dumps(stored_holes), encoding="utf-8")


def segment_scan(path):
    return KneeSegLib.segment(path, model=MODEL, structures=[item.key for item in PAIRED_STRUCTURES], draft=True)


def find_matches(defect, candidates):
    """Return the candidates that lie within the radius of `defect` plus 2 mm."""
    distances = [np.linalg.norm(np.subtract(defect["lps_mm"], other["lps_mm"])) for other in candidates]
    return [other for other, gap in zip(candidates, distances, strict=True) if gap < defect["diameter_mm"] / 2 + 2]


def measure_detection():
    """Planted holes that are listed, and defects that are listed in intact knees but not in their true labels."""
    rows, false_counts = [], []
    for index in range(SUBJECT_COUNT):
        if not (holes_path := WORK / f"defects-{SPLIT}-{index}" / "holes.json").exists():
            simulate_subject(index, holes_path.parent)
        results = [segment_scan(holes_path.with_name(f"{name}.nrrd")) for name in ("intact", "planted")]
        intact, planted, reference = (
            KneeSegLib.measure(labels).defect_survey.to_dict()
            for labels in (*(result.labels for result in results), holes_path.with_name("planted-reference.nrrd"))
        )
        locations = results[1].facts()["places"]
        for hole in json.loads(holes_path.read_text(encoding="utf-8")):
            matches = find_matches(hole, planted["defects"])
            is_full_thickness = any(match["full_thickness"] for match in matches)
            is_located, is_in_reference = (
                bool(find_matches(hole, items)) for items in (locations, reference["defects"])
            )
            rows.append((hole["diameter_mm"], bool(matches), is_full_thickness, is_located, is_in_reference))
        false_defects = intact["defects"]
        if false_defects:
            true_defects = KneeSegLib.measure(holes_path.with_name("intact-reference.nrrd")).facts()["defects"]
            false_defects = [defect for defect in false_defects if not find_matches(defect, true_defects)]
        false_counts.append([sum(defect["full_thickness"] for defect in false_defects), len(false_defects)])
        show(
            f"Subject {index}: plates searched, intact and planted",
            *(len(f["defect_search_plates"]) for f in (intact, planted)),
        )
    results = np.array(rows)
    show(
        "Diameter (mm)",
        "Planted",
        "Listed",
        "Listed as full-thickness",
        "Has a review location",
        "Listed from true labels",
    )
    for diameter in np.unique(results[:, 0]):
        show(
            diameter, np.count_nonzero(is_selected := results[:, 0] == diameter), *results[is_selected, 1:].sum(axis=0)
        )
    show(f"False defects in {SUBJECT_COUNT} intact knees: full-thickness, all", *np.sum(false_counts, axis=0))


if __name__ == "__main__":
    main(measure_detection)
