"""Change between two visits: its precision on simulated rescans, its slope against a known loss, and a real knee."""

import json
import shutil
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from common import DATA, WORK, list_first_visits, main, show, to_image
from fusion import FIELD_OF_VIEW, render_knee, simulate_scan
from scipy import ndimage
from scipy.spatial.transform import Rotation

import KneeSegLib
from KneeSegLib.fusion.contrast import describe_contrast_difference
from KneeSegLib.geometry.grid import Grid
from KneeSegLib.morphometry.nomenclature import PLATES
from KneeSegLib.pipeline.visits import share_bone_surfaces
from KneeSegLib.simulation.acquisition import Scanner

SPACING_MM = np.array([0.4, 0.4, 0.7])
THINNINGS_MM = (0.3, 0.15, 0.45, 0.3, 0.15, 0.45)
REPOSITIONED_KNEE_COUNT = 4


def simulate_visits(file, index):
    """Return the scan and label paths of a DESS-like baseline, a rescan, and a follow-up with thinner cartilage."""
    thinnings = {"baseline": 0, "rescan": 0, "follow-up": THINNINGS_MM[index]}
    return [
        simulate_scan(name, file, 10 * index + 5 + number, SPACING_MM, "dess", number > 0, thinning_mm)
        for number, (name, thinning_mm) in enumerate(thinnings.items())
    ]


def simulate_repositioned_scans(file, index):
    """Return the paths of two scans of one rendering, each moved by 2.5 mm and 3.5 degrees, with new noise."""
    paths = [WORK / f"test-{file.name[:3]}-position{number}.nrrd" for number in (1, 2)]
    if not paths[-1].exists():
        rng = np.random.default_rng(index)
        rendering, center = render_knee(file, rng, "dess", False), (np.array(FIELD_OF_VIEW.shape) - 1) / 2
        grid = Grid.from_center((FIELD_OF_VIEW.high - FIELD_OF_VIEW.low) // SPACING_MM, SPACING_MM)
        for path in paths:
            direction, axis = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
            matrix = Rotation.from_rotvec(3.5 * axis, degrees=True).as_matrix()
            offset = center - matrix @ center + 2.5 * direction / FIELD_OF_VIEW.spacing
            water, fat = (
                ndimage.affine_transform(values, matrix, offset, order=1, mode="nearest")
                for values in (rendering.water, rendering.fat)
            )
            scan = replace(rendering, water=water, fat=fat).acquire_scan(Scanner(), grid, rng)
            sitk.WriteImage(to_image(scan.with_values(np.rint(scan.values * 400).astype(np.int16))), path)
    return paths


def measure_visits(label_maps):
    """Return the measures of one knee's visits in the regions of the first, as a batch takes them."""
    baseline = KneeSegLib.measure(label_maps[0])
    return [baseline.regions, *(KneeSegLib.measure(item, regions_of=baseline).regions for item in label_maps[1:])]


def get_thickness(knees):
    """Return ThCtAB shaped (knees, visits, plates)."""
    return np.array([[[visit[plate]["ThCtAB"] for plate in PLATES] for visit in knee] for knee in knees], float)


def show_rescan_variation(name, thickness):
    squares = np.square(100 * thickness[:, :2].std(axis=1, ddof=1) / thickness[:, :2].mean(axis=1))
    show(f"{name}: RMS CV (%)", *np.sqrt(np.nanmean(squares, axis=0)), np.sqrt(np.nanmean(squares)), digits=1)


def score_visits():
    """Rescan variation of ThCtAB and its slope against the true change. Each scan has new fluid, menisci and texture.

    The regions of each baseline and rescan are written to WORK/rescan-regions.json.
    """
    knees = {"true labels": [], "separate": [], "joint": []}
    for index, file in enumerate(list_first_visits("test")[: len(THINNINGS_MM)]):
        scans, references = zip(*simulate_visits(file, index), strict=True)
        knees["true labels"].append(measure_visits(references))
        separate = [KneeSegLib.segment(scan) for scan in scans]
        for name, results in (("separate", separate), ("joint", share_bone_surfaces(separate))):
            knees[name].append(measure_visits([result.labels for result in results]))
            thickness = get_thickness(knees[name])[-1]
            show(f"{file.name[:3]}, {name}: rescan, follow-up (mm)", *(thickness[1:] - thickness[0]).ravel(), digits=2)
    rescans = {name: [knee[:2] for knee in knees[name]] for name in ("separate", "joint")}
    (WORK / "rescan-regions.json").write_text(json.dumps(rescans), encoding="utf-8")
    true_thickness = get_thickness(knees["true labels"])
    true_changes = true_thickness[:, 2] - true_thickness[:, :2].mean(axis=1)
    show("Plates", *PLATES, "all")
    for name, thickness in ((name, get_thickness(items)) for name, items in knees.items()):
        show_rescan_variation(name, thickness)
        products = (thickness[:, 2] - thickness[:, :2].mean(axis=1)) * true_changes
        squares = np.where(np.isnan(products), np.nan, true_changes**2)
        slopes = np.nansum(products, axis=0) / np.nansum(squares, axis=0)
        show(f"{name}: slope through the origin", *slopes, np.nansum(products) / np.nansum(squares), digits=2)


def score_repositioning():
    """Rescan variation of ThCtAB where only the knee's position and the noise differ."""
    knees = []
    for index, file in enumerate(list_first_visits("test")[:REPOSITIONED_KNEE_COUNT]):
        results = KneeSegLib.segment_visits(simulate_repositioned_scans(file, index))
        knees.append(measure_visits([result.labels for result in results]))
    show("Plates", *PLATES, "all")
    show_rescan_variation("joint", get_thickness(knees))


def check_real_contrasts():
    """The change that a batch gives between scans of one real knee in three contrasts, after all are accepted."""
    names, directory = ("dess-echo1", "dess-echo2", "t1rho"), WORK / "contrasts"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    rows = [f"{DATA / 'scans' / name}.nii.gz,A,{visit}" for visit, name in enumerate(names)]
    (directory / "list.csv").write_text("\n".join(["path,subject,visit", *rows]), encoding="utf-8")
    KneeSegLib.batch(directory / "list.csv", directory / "batch")
    worklist = KneeSegLib.Worklist(directory / "batch")
    for case in worklist.cases:
        worklist.record(case, "accepted", "benchmark")
    for row in KneeSegLib.update(directory / "batch").changes:
        value_count = sum(value is not None for key, value in row.items() if " change (" in key)
        show(f"{row['first case']} to {row['later case']}", f"{value_count} values", row["flags"])
    # A batch compares each visit with the first only.
    _, *contrasts = (case.state.metadata["contrast"] for case in sorted(worklist.cases, key=lambda case: case.code))
    show("K0002 to K0003", describe_contrast_difference(*contrasts))


if __name__ == "__main__":
    main(score_visits, score_repositioning, check_real_contrasts)
