"""Signal models, voxel fits, layers and statistics, against known answers."""

import numpy as np
import pytest
from fixtures.decays import add_rician_noise, simulate_echo_train, simulate_selective_train
from scipy.optimize import curve_fit

from KneeSegLib.core.errors import InputError
from KneeSegLib.morphometry.region_labels import LABEL_NAMES, REGION_LABELS, find_deep_points
from KneeSegLib.relaxation.fitting import fit_decays
from KneeSegLib.relaxation.maps import VoxelStatus, compute_relaxation_map
from KneeSegLib.relaxation.signal_models import DessParameters, compute_echo_train, compute_exponential_curves
from KneeSegLib.relaxation.statistics import LayerStatistics, compute_voxel_weights, summarize_voxels

TIMES = np.arange(1, 8) * 10.0
SHAPE = (1, 45, 45)


def create_echoes(decay, snr):
    return [add_rician_noise(np.full(SHAPE, signal), 1 / snr, seed) for seed, signal in enumerate(decay)]


def fit_uniform_tissue(decay, snr, **options):
    return compute_relaxation_map(create_echoes(decay, snr), TIMES, tissue_mask=np.ones(SHAPE, bool), **options)


def compute_mean_time(fit):
    return fit.time_ms[fit.status == VoxelStatus.VALID].mean()


def test_fit_recovers_noise_free_times():
    expected = np.geomspace(5, 300, 50)
    fit = fit_decays(700 * np.exp(-TIMES / expected[:, None]), compute_exponential_curves(TIMES))
    assert fit.time_ms == pytest.approx(expected, rel=0.002)
    assert fit.r_squared == pytest.approx(1, abs=1e-4)


def test_fit_without_noise_model_equals_scipy_least_squares():
    signals = add_rician_noise(np.tile(np.exp(-TIMES / 40), (10, 1)), 0.05)
    expected = [curve_fit(lambda t, a, t2: a * np.exp(-t / t2), TIMES, row, (1, 40))[0][1] for row in signals]
    assert fit_decays(signals, compute_exponential_curves(TIMES)).time_ms == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("t2", [15, 35, 60])
def test_bias_is_below_1_ms_and_3_percent_at_snr_20(t2):
    fit = fit_uniform_tissue(np.exp(-TIMES / t2), 20)
    assert compute_mean_time(fit) == pytest.approx(t2, abs=min(1, 0.03 * t2))
    assert fit.noise_sd == pytest.approx(0.05, rel=0.1)


def test_standard_error_matches_scatter():
    fit = fit_uniform_tissue(np.exp(-TIMES / 40), 50)
    assert np.median(fit.standard_error_ms) == pytest.approx(fit.time_ms.std(), rel=0.15)


@pytest.mark.parametrize("degrees", [180, 150, 110])
def test_phase_graph_equals_bloch_simulation(degrees):
    assert compute_echo_train([40], 10, 7, degrees)[0] == pytest.approx(simulate_echo_train(40, 10, 7, degrees))


@pytest.mark.parametrize("degrees", [150, 120])
def test_stimulated_echoes_leave_no_bias(degrees):
    fit = fit_uniform_tissue(simulate_echo_train(40, 10, 7, degrees), 20, stimulated_echoes=True)
    assert compute_mean_time(fit) == pytest.approx(40, abs=1)
    assert fit.refocusing_degrees == pytest.approx(degrees, abs=6)


def test_slice_profile_leaves_no_bias_in_heterogeneous_tissue():
    expected = np.repeat([25.0, 40.0, 55.0], 15)
    trains = np.repeat([simulate_selective_train(t2, 10, 7) for t2 in expected[::15]], 15, axis=0)
    fit = fit_uniform_tissue(trains.T, 30, stimulated_echoes=True)
    assert fit.time_ms.reshape(45, 3, 15).mean(axis=(0, 2)) == pytest.approx(expected[::15], abs=1)


def test_first_echo_is_omitted_if_no_train_explains_it():
    fit = fit_uniform_tissue(np.exp(-TIMES / 40) * np.r_[0.85, np.ones(6)], 30, stimulated_echoes=True)
    assert fit.model == "mono-exponential without the first echo"
    assert compute_mean_time(fit) == pytest.approx(40, abs=1)


def test_fluid_threshold_does_not_truncate_noisy_times():
    times, shape = np.arange(1, 7) * 4.0, (1, 100, 100)
    echoes = add_rician_noise(np.exp(-times / 60).reshape(-1, 1, 1, 1) * np.ones(shape), 1 / 20)
    fit = compute_relaxation_map(list(echoes), times, quantity="T2*", tissue_mask=np.ones(shape, bool))
    assert compute_mean_time(fit) == pytest.approx(60, abs=0.8)


def test_dess_inverts_published_ratio():
    # Sveinsson's equation in SI units, for TR 20 ms, TE 6 ms, 20 degrees and a spoiler of 31.32 ms mT/m in 1.8 ms.
    rate = (2.6752e8 * 31.32e-6) ** 2 * 1.25e-9
    recovery, angle = np.exp(-0.02 / 1.2 - 0.02 * rate), np.radians(20)
    ratio = np.exp(-2 * 0.014 / 0.04 - (0.02 - 0.0018 / 3) * rate) * np.sin(angle / 2) ** 2
    ratio *= (1 + recovery) / (1 - np.cos(angle) * recovery)
    fit = fit_uniform_tissue([1, ratio], 20, dess=DessParameters(20, 6, 20, 31.32, 1.8))
    assert compute_mean_time(fit) == pytest.approx(40, abs=0.5)


def test_dess_rejects_times_in_seconds():
    with pytest.raises(InputError, match="repetition time"):
        DessParameters(0.02, 0.006, 20, 31.32, 0.0018)


@pytest.mark.parametrize(
    ("decay", "expected"),
    [
        (np.exp(-TIMES / 400), VoxelStatus.FLUID),
        ([1, 0.1, 0.9, 0.1, 0.6, 0, 0.4], VoxelStatus.POOR_FIT),
        (np.zeros(7), VoxelStatus.NO_SIGNAL),
        ([1, 0.8, np.nan, 0.5, 0.4, 0.3, 0.2], VoxelStatus.NO_SIGNAL),
    ],
)
def test_unusable_voxel_is_excluded(decay, expected):
    echoes = np.array(create_echoes(np.exp(-TIMES / 40), 50))
    echoes[:, 0, 0, 0] = decay
    fit = compute_relaxation_map(list(echoes), TIMES)
    assert fit.status[0, 0, 0] == expected
    assert fit.time_ms[0, 0, 0] == 0


def test_reversed_echoes_are_rejected():
    with pytest.raises(InputError, match="does not decay"):
        fit_uniform_tissue(np.exp(-TIMES[::-1] / 40), 50)


def test_statistics_use_valid_voxels_and_count_others():
    status = [VoxelStatus.VALID] * 6 + [VoxelStatus.FLUID, VoxelStatus.POOR_FIT, VoxelStatus.NO_SIGNAL]
    times, weights = np.array([30, 30, 30, 40, 45, 90, 0, 0, 0.0]), np.array([1] * 5 + [0] * 4)
    statistics = summarize_voxels(times, np.array(status), weights, np.ones(9))
    counts = {"voxel_count": 5, "poor_fit_count": 2, "fluid_count": 1, "partial_volume_count": 1}
    assert statistics == LayerStatistics(35.0, 7.07, 30.0, **counts, tissue_fraction=1.0)


def test_statistics_have_no_mean_without_valid_voxels():
    assert summarize_voxels(np.zeros(9), np.full(9, VoxelStatus.FLUID), np.zeros(9), np.ones(9)).mean_ms is None


def test_statistics_have_no_mean_if_voxels_are_mixed():
    statistics = summarize_voxels(np.full(9, 60.0), np.full(9, VoxelStatus.VALID), np.ones(9), np.full(9, 0.85))
    assert (statistics.mean_ms, statistics.tissue_fraction) == (None, 0.85)


def test_whole_thickness_weights_layers_equally_whatever_their_pure_voxels():
    is_deep, fractions = np.arange(200) < 100, np.where(np.arange(200) < 120, 1.0, 0.5)
    times, status = np.where(is_deep, 30.0, np.where(fractions == 1, 50.0, 90.0)), np.full(200, VoxelStatus.VALID)
    weights = compute_voxel_weights(status, fractions, [is_deep, ~is_deep])
    assert summarize_voxels(times, status, weights, fractions).mean_ms == 40


@pytest.mark.parametrize("gap_mm", [0, 1])
def test_layers_split_slab_at_half_thickness(gap_mm):
    bone = np.mgrid[0:10:0.7, 0:10:0.7, 0:1].reshape(3, -1).T
    cartilage = np.mgrid[0:10:0.5, 0:10:0.5, 0.25:3:0.5].reshape(3, -1).T
    assert np.array_equal(find_deep_points(cartilage + [0, 0, gap_mm], bone), cartilage[:, 2] < 1.5)


def test_plate_consists_of_its_subregions():
    assert {LABEL_NAMES[label] for label in REGION_LABELS["cMF"]["deep"]} == {"ccMF deep", "icMF deep", "ecMF deep"}
