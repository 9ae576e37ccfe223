"""Relaxometry: bias on simulated decays and knees, registration, and DOSMA's fit in an environment of its own."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from common import DATA, WORK, get_peer_python, list_first_visits, main, show

import KneeSegLib
from KneeSegLib.core.constants import SAMPLE_LABELS, SAMPLE_SCAN
from KneeSegLib.core.structures import BONE_PAIRS
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.io.echoes import get_times, read_echoes
from KneeSegLib.io.label_maps import read_labels
from KneeSegLib.morphometry.nomenclature import PLATES, REGIONS, SUBREGIONS
from KneeSegLib.morphometry.region_labels import BONE_BY_REGION_LABEL, REGION_LABELS
from KneeSegLib.pipeline.relaxometry import relaxometry
from KneeSegLib.registration.image_registration import register_bones
from KneeSegLib.relaxation.fitting import fit_decays
from KneeSegLib.relaxation.maps import VoxelStatus, compute_relaxation_map
from KneeSegLib.relaxation.signal_models import compute_exponential_curves
from KneeSegLib.relaxation.statistics import LAYERS

sys.path.append(str(Path(__file__).parents[1]))
from fixtures import decays

KNEE_COUNT = 3
DOSMA_SCRIPT = """
import sys, time
import numpy as np
from dosma.core import MedicalVolume
from dosma.core.fitting import MonoExponentialFit
data = np.load(sys.argv[1])
volumes = [MedicalVolume(echo.reshape(-1, 1, 1), np.eye(4)) for echo in data["signals"].T]
start = time.perf_counter()
fitter = MonoExponentialFit(bounds=(0, 100), tc0="polyfit", decimal_precision=3, num_workers=0)
times, _ = fitter.fit(data["times"], volumes)
print(time.perf_counter() - start)
np.save(sys.argv[2], times.volume.ravel())
"""


def simulate_gaussian_train(t2_ms, echo_spacing_ms, echo_count):
    """Average a train over Gaussian slice profiles, the refocusing one 1.5 times as wide."""
    positions = np.linspace(0, 2, 9) + 0.125
    weights = np.sin(np.pi / 2 * np.exp(-(positions**2)))
    angles = 180 * np.exp(-((positions / 1.5) ** 2))
    trains = [decays.simulate_echo_train(t2_ms, echo_spacing_ms, echo_count, angle) for angle in angles]
    return np.average(trains, axis=0, weights=weights)


def measure_bias():
    """Bias of the mean in ms at each true time, for 10,000 decays. SNR is at time 0; the noise is estimated."""
    seven, four = np.arange(1, 8) * 10.0, np.array([1, 3, 5, 7]) * 6.312
    spin_locks, short = np.array([0, 10, 40, 80.0]), np.arange(1, 7) * 4.0
    train = {"stimulated_echoes": True}
    trains = {
        "180 degrees": partial(decays.simulate_echo_train, refocusing_degrees=180),
        "150 degrees": partial(decays.simulate_echo_train, refocusing_degrees=150),
        "120 degrees": partial(decays.simulate_echo_train, refocusing_degrees=120),
        "Gaussian profile": simulate_gaussian_train,
        "sinc pulses": decays.simulate_selective_train,
        "sinc pulses, 150 degrees": partial(decays.simulate_selective_train, refocusing_degrees=150),
        "sinc pulses of one width": partial(decays.simulate_selective_train, width_ratio=1),
    }
    protocols = {
        "T2, 7 echoes": (seven, lambda t2: np.exp(-seven / t2), {}),
        "T2, 4 echoes to 44 ms": (four, lambda t2: np.exp(-four / t2), {}),
        "T2*, 6 echoes to 24 ms": (short, lambda t2: np.exp(-short / t2), {"quantity": "T2*"}),
        "T1rho, 4 times to 80 ms": (spin_locks, lambda t2: np.exp(-spin_locks / t2), {"quantity": "T1rho"}),
        "7 echoes, the first 15 % low": (seven, lambda t2: np.exp(-seven / t2) * np.r_[0.85, np.ones(6)], train),
    }
    for name, simulate in trains.items():
        protocols[f"7 echoes, {name}"] = seven, lambda t2, simulate=simulate: simulate(t2, 10, 7), train
        protocols[f"4 odd echoes, {name}"] = four, lambda t2, simulate=simulate: simulate(t2, 6.312, 7)[::2], train
    true_times = (15, 25, 35, 45, 60)
    show("protocol", "SNR", *true_times)
    for name, (times, compute_decay, options) in protocols.items():
        for snr in (20, 50):
            biases = []
            for true_time in true_times:
                signals = decays.add_rician_noise(np.tile(compute_decay(true_time), (1, 100, 100, 1)), 1 / snr)
                mask = np.ones(signals.shape[:3], bool)
                fit = compute_relaxation_map(list(np.moveaxis(signals, -1, 0)), times, tissue_mask=mask, **options)
                biases.append(float(fit.time_ms[fit.status == VoxelStatus.VALID].mean() - true_time))
            show(name, snr, *biases, digits=2)


def simulate_echo_scan(labels, seed):
    """Return 7 echoes at 150 degrees and SNR 30 on 3.5 mm slices, after 5 mm and 5 degrees of motion, and labels."""
    rng = np.random.default_rng(seed)
    motion = decays.create_motion(labels, *(5 * vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3))))
    labels = decays.move_content(labels, motion, sitk.sitkNearestNeighbor)
    echoes = decays.simulate_knee_echoes(labels, lambda t2: decays.simulate_echo_train(t2, 10, 7, 150))
    images = [
        decays.add_image_noise(decays.acquire_thick_slices(echo, 5, 0.12), 1000 / 30, (seed, index))
        for index, echo in enumerate(echoes)
    ]
    return sitk.Compose(images), sitk.Resample(labels, images[0], sitk.Transform(), sitk.sitkNearestNeighbor)


def measure_knees():
    """Error in ms of the mean T2 of simulated knees, by the source of the labels, and its precision between rescans."""
    errors, changes = defaultdict(list), {}
    for index, path in enumerate(list_first_visits("test")[:KNEE_COUNT]):
        labels = read_labels(path)
        (scan, thick_labels), (rescan, _) = (simulate_echo_scan(labels, 2 * index + visit) for visit in (0, 1))
        runs = {"0.7 mm, of another scan": (scan, labels), "on the thick slices": (scan, thick_labels)}
        runs |= {"automatic": (scan, None), "automatic, rescan": (rescan, None)}
        for name, (image, source) in runs.items():
            regions = relaxometry(image, labels=source, times=np.arange(1, 8) * 10.0).regions
            errors[name].append([[compute_error(regions, region, layer) for layer in LAYERS] for region in REGIONS])
            show(f"{path.name[:3]}, {name}", *(row[0] for row in errors[name][-1][: len(PLATES)]), digits=1)
    show("labels", "regions", "layers", "within 2 ms", "beyond", "withheld", "RMS", "maximum")
    for name, values in errors.items():
        for title, names in (("plate", PLATES), ("subregion", SUBREGIONS)):
            is_selected = np.isin(list(REGIONS), list(names))
            for layers, columns in (("whole", [0]), ("deep, superficial", [1, 2])):
                sizes = np.abs(np.array(values)[:, is_selected][..., columns])
                counts = (sizes <= 2).sum(), (sizes > 2).sum(), np.isnan(sizes).sum()
                show(name, title, layers, *counts, np.sqrt(np.nanmean(sizes**2)), np.nanmax(sizes), digits=1)
            if name == "automatic":
                differences = np.subtract(errors["automatic, rescan"], values)[:, is_selected]
                changes[title] = (differences / np.array([[get_true_time(region)] for region in names])).ravel()
    precision = {title: round(float(np.sqrt(np.nanmean(np.square(values)))), 4) for title, values in changes.items()}
    show("RMS relative change between rescans", *precision.items())
    (WORK / "relaxometry-precision.json").write_text(json.dumps(precision), encoding="utf-8")


def get_true_time(region):
    return decays.TRUE_TIMES_MS[BONE_BY_REGION_LABEL[REGION_LABELS[region]["whole"][0]]]


def compute_error(regions, region, layer):
    return ((region in regions and regions[region][layer].mean_ms) or np.nan) - get_true_time(region)


def measure_registration():
    """Error in mm and score of each bone, then CPU seconds: 5 mm, 5 degrees, another position, 3.5 mm slices."""
    labels, fixed, generator = read_labels(SAMPLE_LABELS), sitk.ReadImage(SAMPLE_SCAN), np.random.default_rng(0)
    fixed_scans = {"scan": fixed, "labels only": None}
    for name, fixed_scan in fixed_scans.items():
        results = register_bones(labels, sitk.ReadImage(DATA / "scans" / "fatsat-thick-sagittal.nii.gz"), fixed_scan)
        show(f"another knee, {name}", "-", "-", "-", *(result.score for result in results.values()), digits=2)
    for preset, plane in (("t1", "sagittal"), ("pd-fs", "coronal"), ("t2", "axial")):
        if not (path := WORK / f"registration-{preset}.nrrd").exists():
            sitk.WriteImage(KneeSegLib.simulate(labels, preset=preset, plane=plane, slice_spacing=3.5).scan, path)
        scan = sitk.ReadImage(path)
        translation, rotation = (5 * vector / np.linalg.norm(vector) for vector in generator.normal(size=(2, 3)))
        motion, offset = decays.create_motion(scan, translation, rotation), Affine(np.eye(3), np.full(3, 80.0))
        moving = decays.move_header(decays.move_content(scan, motion), offset)
        for name, fixed_scan in fixed_scans.items():
            start = time.process_time()
            results = register_bones(labels, moving, fixed_scan)
            seconds = time.process_time() - start
            errors = [
                decays.compute_surface_error(labels, pair.cartilage.label, results[pair.key].transform, offset @ motion)
                for pair in BONE_PAIRS
            ]
            show(
                f"{preset} {plane}, {name}", *errors, *(result.score for result in results.values()), seconds, digits=2
            )


def compare_with_dosma():
    """Ordinary least squares on all echoes of the real multi-echo scan, in 20,000 tissue voxels, on one core each."""
    python = get_peer_python(
        "dosma", "dosma==0.1.2", "numpy<1.24", "pydicom<3", "nibabel<5", "matplotlib<3.8", "pandas<2"
    )
    echoes = read_echoes(DATA / "scans" / "multi-echo-dicom")
    times = np.array(get_times(echoes))
    signals = np.stack([sitk.GetArrayFromImage(echo.source.image).ravel() for echo in echoes], axis=1).astype(float)
    signals = np.random.default_rng(0).choice(signals[signals[:, 0] > signals[:, 0].mean()], 20000, replace=False)
    np.savez(WORK / "decays.npz", signals=signals, times=times)
    output = subprocess.check_output([python, "-c", DOSMA_SCRIPT, WORK / "decays.npz", WORK / "dosma.npy"])
    peer_seconds, peer_times = json.loads(output.splitlines()[-1]), np.load(WORK / "dosma.npy")
    show("fit", "seconds", "DOSMA's seconds", "ratio", "voxels", "mean difference (ms)", "99th percentile", "maximum")
    for name, noise_sd in (("same model", 0.0), ("with Rician noise of SD 50", 50.0)):
        fit_decays(signals[:10], compute_exponential_curves(times), noise_sd)  # Imports are not timed for either.
        start = time.perf_counter()
        fit = fit_decays(signals, compute_exponential_curves(times), noise_sd)
        seconds = time.perf_counter() - start
        differences = (fit.time_ms - peer_times)[peer_times > 0]
        quantiles = np.quantile(np.abs(differences), [0.99, 1]).tolist()
        show(name, seconds, peer_seconds, peer_seconds / seconds, len(differences), differences.mean(), *quantiles)


main(measure_bias, measure_knees, measure_registration, compare_with_dosma)
