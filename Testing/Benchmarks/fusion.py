"""Several series of one study, segmented together.

The environment variables SUBJECT_COUNT (at most 4) and MODEL replace the number of subjects and the bundled model.
"""

import os
from dataclasses import replace
from functools import cache

import numpy as np
import SimpleITK as sitk
from common import DATA, WORK, list_first_visits, load_phantom, main, show, time_kneeseg, to_image

import KneeSegLib
from KneeSegLib.core.constants import PLANES
from KneeSegLib.core.progress import ignore_progress
from KneeSegLib.core.structures import STRUCTURES
from KneeSegLib.fusion.contrast import describe_contrast_difference
from KneeSegLib.geometry.affine import Affine, create_rotation_matrix
from KneeSegLib.geometry.grid import Grid
from KneeSegLib.io.images import write_image
from KneeSegLib.morphology.definitions import MEASURES
from KneeSegLib.morphometry.nomenclature import PLATES
from KneeSegLib.pipeline.series_usage import SeriesUsage
from KneeSegLib.pipeline.study import fuse_series
from KneeSegLib.simulation.acquisition import Scanner
from KneeSegLib.simulation.anatomy import Anatomy
from KneeSegLib.simulation.bank_builder import build_single_bank, place_phantom
from KneeSegLib.simulation.cartilage_loss import compute_thinning
from KneeSegLib.simulation.phantom import Posture
from KneeSegLib.simulation.sequences import SEQUENCE_CONTRASTS

SUBJECT_COUNT, MODEL = int(os.environ.get("SUBJECT_COUNT", 4)), os.environ.get("MODEL")
FIELD_OF_VIEW = Grid.from_center([220, 200, 180], 0.6)
STUDY_CONTRASTS = ("pd-fs", "t1", "t2-fs", "pd", "pd-weak-fs")


@cache
def load_subject(file):
    phantom = load_phantom(file)
    return phantom, build_single_bank(phantom)


def render_knee(file, rng, contrast, has_moved, thinning_mm=0.0):
    """Render a knee. If it has moved, then by 5 mm and 5 degrees, and its flexion by up to 3 degrees more."""
    phantom, bank = load_subject(file)
    center, rotation, posture = phantom.flexion_center - [10, 8, 0], np.eye(3), Posture()
    if has_moved:
        shift, angles = (5 * vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        rotation = np.linalg.multi_dot([create_rotation_matrix(axis, angle) for axis, angle in enumerate(angles)])
        center, posture = center + shift, Posture(flexion=rng.uniform(-3, 3))
    placement = place_phantom(phantom, posture, Affine.from_point_pair(np.zeros(3), center, rotation))
    anatomy = Anatomy(bank, placement, FIELD_OF_VIEW, rng)
    loss = compute_thinning(anatomy, thinning_mm) if thinning_mm else 0.0
    return anatomy.render_contrast(SEQUENCE_CONTRASTS[contrast], cartilage_loss=loss)


def simulate_scan(name, file, seed, spacing, contrast, has_moved, thinning_mm=0.0):
    """Return the paths of a scan and of its true labels at 0.5 mm, simulating them unless WORK has them."""
    scan_path, labels_path = (WORK / f"{file.parent.name}-{file.name[:3]}-{name}{end}.nrrd" for end in ("", "-labels"))
    if not labels_path.exists():
        rng = np.random.default_rng(seed)
        rendering = render_knee(file, rng, contrast, has_moved, thinning_mm)
        grid = Grid.from_center((FIELD_OF_VIEW.high - FIELD_OF_VIEW.low) // spacing, spacing)
        scan = rendering.acquire_scan(Scanner(), grid, rng)
        sitk.WriteImage(to_image(scan.with_values(np.rint(scan.values * 400).astype(np.int16))), scan_path)
        write_image(to_image(rendering.rasterize_labels(grid.with_spacing(0.5))), labels_path)
    return scan_path, labels_path


def simulate_study(file, index):
    """Return the scan and label paths of three 4 mm series in mixed contrasts, the sagittal one first."""
    return [
        simulate_scan(
            PLANES[axis],
            file,
            seed=10 * index + axis,
            spacing=np.where(np.arange(3) == axis, 4.0, 0.45),
            contrast=STUDY_CONTRASTS[(3 * index + 2 - axis) % len(STUDY_CONTRASTS)],
            has_moved=axis != 2,
        )
        for axis in (2, 1, 0)
    ]


def compute_dice(labels, reference):
    prediction = sitk.GetArrayFromImage(sitk.Resample(labels, reference, sitk.Transform(), sitk.sitkNearestNeighbor))
    counts = np.bincount((prediction.astype(np.int16) * 32 + sitk.GetArrayViewFromImage(reference)).ravel(), None, 1024)
    counts = counts.reshape(32, 32)
    return (2 * counts.diagonal() / np.maximum(counts.sum(0) + counts.sum(1), 1))[[item.label for item in STRUCTURES]]


def get_thickness(measurement):
    return np.array([measurement.regions[plate]["ThCtAB"] for plate in PLATES], float)


def get_morphology(measurement):
    return np.array(list(measurement.morphology.values.values()), float)


def score_studies():
    """Dice at 0.5 mm and errors of ThCtAB and morphology, on simulated three-plane 4 mm studies."""
    single, fused, errors, morphology_errors = [], [], [], []
    for index, file in enumerate(list_first_visits("test")[:SUBJECT_COUNT]):
        scans, label_paths = zip(*simulate_study(file, index), strict=True)
        references = [sitk.ReadImage(path) for path in label_paths]
        results = [KneeSegLib.segment(scan, model=MODEL, output_spacing=0.5, draft=True) for scan in scans]
        single.append([compute_dice(result.labels, item) for result, item in zip(results, references, strict=True)])
        # This is what `segment(scans)` does, without segmenting the best series again.
        usages = (*results[0].series, *(SeriesUsage(result.source) for result in results[1:]))
        result = fuse_series(replace(results[0], series=usages), ignore_progress)
        fused.append(compute_dice(result.labels, references[0]))
        expected, *measured = (KneeSegLib.measure(item) for item in (references[0], result.labels, results[0].labels))
        errors.append(get_thickness(measured[0]) - get_thickness(expected))
        morphology_errors.append([get_morphology(item) - get_morphology(expected) for item in measured])
        show(f"{file.name}: sagittal", *single[-1][0])
        show(f"{file.name}: {sum(usage.is_used for usage in result.series)} series fused", *fused[-1])
        show(f"{file.name}: ThCtAB error (mm)", *errors[-1], digits=2)
    show("Structures", *(structure.key for structure in STRUCTURES))
    for plane, scores in zip(PLANES[::-1], np.mean(single, axis=0), strict=True):
        show(plane, *scores)
    show("Best series for each structure of each study", *np.max(single, axis=1).mean(axis=0))
    show("Fused", *np.mean(fused, axis=0))
    show("Plates", *PLATES)
    show("ThCtAB bias (mm)", *np.nanmean(errors, axis=0), digits=2)
    show("ThCtAB mean absolute error (mm)", *np.nanmean(np.abs(errors), axis=0), digits=2)
    show(
        "Plates within 0.15 mm, withheld, all", (np.abs(errors) <= 0.15).sum(), np.isnan(errors).sum(), np.size(errors)
    )
    show("RMS error", "Fused", "Sagittal alone", "Knees")
    for definition, values in zip(MEASURES, np.transpose(morphology_errors), strict=True):
        show(definition.key, *np.sqrt(np.nanmean(values**2, axis=1)), np.isfinite(values).sum(axis=1).min())


def fuse_real_pairs():
    """Fusion of real scans of one knee: the Dice of the result with each scan's own, and their contrasts."""
    for names in (("dess-echo1", "t1rho"), ("fatsat-rescan", "fatsat-motion")):
        paths = [DATA / "scans" / f"{name}.nii.gz" for name in names]
        results, fused = (
            [KneeSegLib.segment(path, model=MODEL) for path in paths],
            KneeSegLib.segment(paths, model=MODEL),
        )
        print(
            *fused.notes,
            fused.verdict.withheld_thickness,
            describe_contrast_difference(*(result.contrast for result in results)),
            sep="\n",
        )
        for name, result in zip(names, results, strict=True):
            show(f"Fused against {name}", *compute_dice(fused.labels, result.labels))


def time_fusion():
    """Seconds and peak gigabytes of `segment` for one series and for three."""
    scans = [scan for scan, _ in simulate_study(list_first_visits("test")[0], 0)]
    for count in (1, 3):
        show(f"{count} series", *time_kneeseg("segment", *scans[:count], "-o", WORK / "speed.nrrd"), digits=1)


if __name__ == "__main__":
    main(score_studies, fuse_real_pairs, time_fusion)
