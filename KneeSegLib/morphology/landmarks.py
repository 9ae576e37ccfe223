"""Each bone's landmarks, refined on its surface. A landmark that was not acquired is NaN."""

import numpy as np
from scipy.spatial.distance import cdist

from KneeSegLib.geometry.grid import Array
from KneeSegLib.morphology.reference import LONG_AXIS_SEEDS, TIBIAL_CORONAL_TILT_DEG
from KneeSegLib.morphology.surface import MISSING_POINT, Bone, PointSet, normalize_vector, project_onto_plane

RESECTION_DEPTH_MM = 9.0
_MIN_SHAFT_MARGIN_MM = 5.0  # a label's last millimeters before a cut are often ragged
_INITIAL_RADIUS_MM = 20.0
_OPENING_RADIUS_MM = 6.0  # Osteophytes are narrower than an arc of this radius.
_CAP_DEPTH_MM = 10.0
_PATELLAR_EDGE_SOFTNESS_MM = 2.0
# In radii of the proximal circle. Moving up from 1 to 0.7 changes the slope by -0.1 degrees (SD 0.6, 20 real knees).
_DISTAL_CIRCLE_OFFSETS = (1.0, 0.9, 0.8, 0.7)
_SIDES = (("medial", 1), ("lateral", -1))


def locate_femoral_landmarks(bone: Bone) -> dict[str, Array]:
    """Return the femur's landmarks in LPS mm, by name."""
    superior, posterior, medial = bone.axes
    landmarks = {name: bone.mask_unacquired(bone.seeds[name]) for name in LONG_AXIS_SEEDS["femur"]}
    for side, sign in _SIDES:
        landmarks[f"{side}_epicondyle"] = bone.find_extremum(f"{side}_epicondyle", sign * medial)
        landmarks[f"{side}_posterior_condyle"] = bone.find_extremum(f"{side}_posterior_condyle", posterior)
        landmarks[f"{side}_distal_condyle"] = bone.find_extremum(f"{side}_distal_condyle", -superior)
    condylar_line = landmarks["medial_posterior_condyle"] - landmarks["lateral_posterior_condyle"]
    condylar_axis = normalize_vector(project_onto_plane(condylar_line, superior))
    landmarks |= _locate_trochlea(bone, normalize_vector(project_onto_plane(posterior, condylar_axis)))

    joint_line = landmarks["medial_distal_condyle"] - landmarks["lateral_distal_condyle"]
    joint_axis = normalize_vector(project_onto_plane(joint_line, posterior))
    for name in ("popliteal_groove", "lateral_notch_wall", "medial_notch_wall", "medial_condyle_wall"):
        crossing = bone.select_patch(name, 9.0).find_intersection(bone.seeds["popliteal_groove"], joint_axis)
        landmarks[name] = bone.mask_unacquired(crossing)
    normal = normalize_vector(project_onto_plane(superior, joint_axis))
    section = bone.compute_section(landmarks["medial_distal_condyle"] + RESECTION_DEPTH_MM * normal, normal)
    for side, sign in _SIDES:
        landmarks[f"femoral_resection_{side}"] = _locate_resection_edge(bone, section, normal, sign * joint_axis)
    return landmarks


def _locate_resection_edge(bone: Bone, section: PointSet, normal: Array, direction: Array) -> Array:
    """Locate the end of a resection along `direction` without its osteophytes, which are removed before sizing."""
    cap = section.select_cap(direction, _CAP_DEPTH_MM)
    if np.isnan(bone.mask_unacquired(cap.find_extremum(direction))).any():
        return MISSING_POINT
    return cap.find_rounded_extremum(direction, np.cross(normal, direction), _OPENING_RADIUS_MM)


def _locate_trochlea(bone: Bone, posterior: Array) -> dict[str, Array]:
    """Locate the ridges and the groove in the axial section just below the posterior condyles' apexes."""
    section = bone.compute_section(bone.seeds["trochlear_groove"], bone.axes[0])
    landmarks = {}
    for name, direction, radius_mm in (
        ("lateral_trochlear_ridge", -posterior, 10.0),
        ("trochlear_groove", posterior, 8.0),
    ):
        contour = section.select_near(bone.mask_unacquired(bone.seeds[name]), radius_mm)
        landmarks[name] = bone.mask_unacquired(contour.find_extremum(direction))
    # The medial ridge is where osteophytes grow, and readers leave them out.
    contour = section.select_near(bone.mask_unacquired(bone.seeds["medial_trochlear_ridge"]), 12.0)
    ridge = contour.find_rounded_extremum(-posterior, np.cross(bone.axes[0], posterior), _OPENING_RADIUS_MM)
    return landmarks | {"medial_trochlear_ridge": bone.mask_unacquired(ridge)}


def locate_tibial_landmarks(bone: Bone) -> dict[str, Array]:
    """Return the tibia's landmarks in LPS mm, by name."""
    superior, posterior, medial = bone.axes
    landmarks = {name: bone.mask_unacquired(bone.seeds[name]) for name in LONG_AXIS_SEEDS["tibia"]}
    for side, _ in _SIDES:
        for name in (f"{side}_plateau_anterior", f"{side}_plateau_posterior"):
            landmarks[name] = bone.project_seed(name, superior)
    edge_direction = normalize_vector(superior - posterior)
    landmarks["anterior_plateau_edge"] = bone.project_seed("anterior_plateau_edge", edge_direction)
    landmarks["patellar_tendon_insertion"] = bone.project_seed("patellar_tendon_insertion", posterior)
    seed = bone.mask_unacquired(bone.seeds["tibial_tuberosity"])
    tuberosity = bone.compute_section(seed, superior).select_near(seed, 12.0).find_extremum(-posterior)
    landmarks["tibial_tuberosity"] = bone.mask_unacquired(tuberosity)
    for name in ("patellar_tendon_insertion", "tibial_tuberosity"):
        if not len(bone.vertices.select_near(landmarks[name] - _MIN_SHAFT_MARGIN_MM * superior, 3.5).points):
            landmarks[name] = MISSING_POINT

    plateau = (landmarks["lateral_plateau_anterior"] + landmarks["lateral_plateau_posterior"]) / 2
    section = bone.compute_section(plateau - RESECTION_DEPTH_MM * superior, superior)
    for side, sign in _SIDES:
        landmarks[f"tibial_resection_{side}"] = _locate_resection_edge(bone, section, superior, sign * medial)
    center = (landmarks["tibial_resection_medial"] + landmarks["tibial_resection_lateral"]) / 2
    for end, sign in (("anterior", -1), ("posterior", 1)):
        half = section.select_points(sign * (section.points - center) @ posterior > 0)
        landmarks[f"tibial_resection_{end}"] = bone.mask_unacquired(half.find_intersection(center, posterior))
    return landmarks | _locate_shaft_circles(bone)


def _locate_shaft_circles(bone: Bone) -> dict[str, Array]:
    """Locate the centers of two circles in the central sagittal section.

    The second is one radius below the first, or up to 30 % closer if the scan ends too early for that.
    """
    superior, _, medial = bone.axes
    top = bone.seeds["plateau_center"]
    # The method is defined on a sagittal slice of the knee, which passes medial to the tuberosity as it descends.
    tilt = np.radians(TIBIAL_CORONAL_TILT_DEG)
    section = bone.compute_section(top, np.cos(tilt) * medial + np.sin(tilt) * superior)
    downward = np.tan(tilt) * medial - superior
    depth_mm = _INITIAL_RADIUS_MM
    for _iteration in range(4):  # The proximal circle also touches the top, so its depth equals its radius.
        proximal, radius_mm = _fit_cortical_circle(bone, section, top + depth_mm * downward)
        depth_mm = (depth_mm + 2 * radius_mm) / 3
    for offset in _DISTAL_CIRCLE_OFFSETS:
        distal, _ = _fit_cortical_circle(bone, section, proximal + offset * radius_mm * downward)
        if np.isfinite(distal).all():
            break
    return {"tibial_shaft_proximal": proximal, "tibial_shaft_distal": distal}


def _fit_cortical_circle(bone: Bone, section: PointSet, start: Array) -> tuple[Array, float]:
    """Return the center, at the level of `start`, and the radius of the circle that touches both cortices."""
    superior, posterior, _ = bone.axes
    heights, depths = bone.axes[:2] @ (section.points - start).T
    cortices = [
        section.points[is_side & (heights < 5) & (heights > max(heights[is_side].min() + 3, -12))]
        for is_side in (depths < -5, depths > 5)
        if is_side.any() and heights[is_side].min() < -_MIN_SHAFT_MARGIN_MM
    ]
    if len(cortices) < 2 or not all(len(cortex) for cortex in cortices):
        return MISSING_POINT, np.nan
    centers = start + np.arange(-12, 12, 0.05)[:, None] * posterior
    radii = np.minimum(*(cdist(centers, cortex).min(axis=1) for cortex in cortices))
    center, radius_mm = centers[radii.argmax()], float(radii.max())
    if not bone.is_acquired(center + np.outer([-1, 1], radius_mm * posterior) - 3 * superior).all():
        return MISSING_POINT, np.nan
    return center, radius_mm


def locate_patellar_landmarks(bone: Bone) -> dict[str, Array]:
    """Return the patella's landmarks in LPS mm, by name."""
    superior, posterior, medial = bone.axes
    edges = {
        f"patellar_{side}_edge": bone.mask_unacquired(
            bone.select_patch(f"patellar_{side}_edge", 14.0).find_extremum(sign * medial, _PATELLAR_EDGE_SOFTNESS_MM)
        )
        for side, sign in _SIDES
    }
    return edges | {
        "patellar_apex": bone.find_extremum("patellar_apex", -superior),
        "patellar_base": bone.project_seed("patellar_base", superior),  # The highest point is often an osteophyte.
        "patellar_articular_superior": bone.project_seed(
            "patellar_articular_superior", normalize_vector(superior + posterior)
        ),
        "patellar_articular_inferior": bone.project_seed("patellar_articular_inferior", posterior),
    }
