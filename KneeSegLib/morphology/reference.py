"""Model-labelled seed points on the deformation model's reference, a right knee.

Coordinates are (superior, posterior, medial) in mm, read from sections of the bundled reference. A new reference
needs a new table; a test checks that the surface seeds lie on its surface.
"""

SURFACE_SEEDS: dict[str, dict[str, tuple[float, float, float]]] = {
    "femur": {
        "medial_posterior_condyle": (-3, 26, 24),
        "lateral_posterior_condyle": (1, 27, -22),
        "medial_distal_condyle": (-25, 1, 24),
        "lateral_distal_condyle": (-20, 1, -24),
        "medial_epicondyle": (7, 2, 41),
        "lateral_epicondyle": (4, 5, -38),
        "medial_trochlear_ridge": (-3, -31, 13),
        "lateral_trochlear_ridge": (-3, -33, -21),
        "trochlear_groove": (-3, -26.5, -2),
        "medial_notch_wall": (-10, 12, 12),
        "lateral_notch_wall": (-8, 12, -7),
        "medial_condyle_wall": (-13, 12, 37),
        "popliteal_groove": (-5, 12, -34),
    },
    "tibia": {
        "tibial_tuberosity": (-56, -26, -12),
        "patellar_tendon_insertion": (-50, -25, -11),
        "anterior_plateau_edge": (-27, -19, -5),
        "medial_plateau_anterior": (-27, -9, 21),
        "medial_plateau_posterior": (-29, 23, 21),
        "lateral_plateau_anterior": (-23, -9, -23),
        "lateral_plateau_posterior": (-23, 17, -23),
        "plateau_center": (-21, 3, 2),
    },
    "patella": {
        "patellar_apex": (-10, -44, -4),
        "patellar_base": (32, -41, -5),
        "patellar_articular_superior": (30, -37, -2),
        "patellar_articular_inferior": (-1, -34, -2),
        "patellar_medial_edge": (13, -46, 18),
        "patellar_lateral_edge": (15, -43, -25),
    },
}

LONG_AXIS_SEEDS: dict[str, dict[str, tuple[float, float, float]]] = {
    "femur": {"femoral_axis_proximal": (25, -14, -2), "femoral_axis_distal": (-5, -14, -2)},
    "tibia": {"tibial_axis_proximal": (-22, 0, -2), "tibial_axis_distal": (-40, 0, -2)},
}
"""Parallel in the reference, whose pose is an extended knee in the coil and defines zero flexion."""

AFFINE_SEED_NAMES = frozenset({"patellar_articular_superior", "patellar_articular_inferior"})
"""Osteophytes grow at these seeds and drag the local fit, so the affine part of the correspondence carries them."""

JOINT_SUPERIOR_RANGE_MM = (-55, 32)
"""The part of the reference that defines each bone's axes, so that the shafts' lengths have no effect."""

TIBIAL_CORONAL_TILT_DEG = 6.0
"""The angle between the reference's tibial shaft and its superior axis in the coronal plane."""


def get_landmark_bone(name: str) -> str:
    """Return the key of the bone that the landmark `name` lies on or in."""
    seeded_bones = [key for key, seeds in SURFACE_SEEDS.items() if name in seeds]
    return seeded_bones[0] if seeded_bones else {"femoral": "femur", "tibial": "tibia"}[name.partition("_")[0]]
