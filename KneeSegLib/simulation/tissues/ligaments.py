"""The cruciate ligaments."""

from functools import reduce
from itertools import pairwise
from operator import mul

from KneeSegLib.simulation.tissues.canvas import ABSENT_MM, Canvas, clip_negative, clip_unit, lerp
from KneeSegLib.simulation.tissues.inputs import Values

_ABSENCE_PROBABILITY = 0.2
"""Far above the true rate. At 0.04, a network drew the PCL in nearly every knee that had none."""


def _compute_anterior_bundle_distance(canvas: Canvas) -> Values:
    """Compute the distance to the ACL's front bundle, which fans out on the tibia. The atlas's ACL ends above that.

    The footprint is centered 41 % of the way back across the plateau (Cho et al. 2017), and the bundle is its front.
    """
    xp, fields, draw = canvas.xp, canvas.fields, canvas.anatomy.draw_uniform
    height = (fields.superior + 4) / 22  # 0 on the tibia and 1 on the femur
    posterior = fields.posterior - lerp(draw(-11, -4), draw(9, 14), height)
    left = fields.left - lerp(draw(-12, -6), draw(-9, -5), height)
    radius_mm = draw(2.5, 3.7) + draw(0, 1.3) * clip_unit(1 - 3 * height)
    return xp.maximum(xp.hypot(0.7 * posterior, left) - radius_mm, abs(fields.superior - 6) - 15)


def _compute_buckled_pcl_distance(canvas: Canvas) -> Values:
    """Compute the distance to a PCL that arches, as it does in an extended knee. The atlas's PCL is nearly straight.

    It is about 38 mm long and 13 mm wide, and ends 1 cm below the plateau.
    """
    xp, fields, draw = canvas.xp, canvas.fields, canvas.anatomy.draw_uniform
    height, posterior, left = draw(8, 15), draw(11, 17), draw(-18, -13)  # of the apex
    vertices = [
        (draw(9, 14), draw(-2, 2), left - draw(1, 4)),
        (height, posterior - 3, left),
        (height - draw(4, 8), posterior + draw(2.5, 5), left + draw(1, 3)),
        (draw(-14, -10), draw(22, 26), draw(-12, -8)),
    ]
    point, distances = (fields.superior, fields.posterior, fields.left), []
    scales = 1, 1, draw(0.55, 0.8)
    for start, end in pairwise(vertices):
        offset = [(value - origin) * scale for value, origin, scale in zip(point, start, scales, strict=True)]
        axis = [(value - origin) * scale for value, origin, scale in zip(end, start, scales, strict=True)]
        position = clip_unit(sum(map(mul, offset, axis)) / sum(map(mul, axis, axis)))
        distances.append(sum((value - position * step) ** 2 for value, step in zip(offset, axis, strict=True)))
    return xp.sqrt(reduce(xp.minimum, distances)) - draw(2.6, 3.9)


def add_cruciate_ligaments(canvas: Canvas) -> tuple[Values, Values]:
    """Add the ACL and the PCL. A torn or absent one has no label, so a network does not draw it from expectation."""
    xp, fields, contrast, textures = canvas.xp, canvas.fields, canvas.contrast, canvas.noise_fields
    draw, noise, anatomy = canvas.appearance.draw_uniform, canvas.appearance.draw_noise, canvas.anatomy

    def draw_distance(field: Values, min_growth_mm: float, max_growth_mm: float) -> Values:
        # There is one atlas, so its shapes vary widely here. Otherwise a network draws them whatever the image shows.
        variation = anatomy.draw_uniform(0.2, 0.9) * (anatomy.draw_noise(10) + 0.6 * anatomy.draw_noise(25))
        growth = anatomy.draw_uniform(min_growth_mm, max_growth_mm) + variation
        return field - growth + ABSENT_MM * anatomy.draw_flag(_ABSENCE_PROBABILITY)

    is_torn = anatomy.draw_flag(0.06)
    acl = xp.minimum(fields.acl + anatomy.draw_uniform(0, 1.5), _compute_anterior_bundle_distance(canvas))
    acl = canvas.to_fraction(draw_distance(acl, -0.6, 0.8) + 2 * is_torn * anatomy.draw_noise(4))
    signal = contrast.cruciate * draw(0.7, 1.7) * xp.exp(0.3 * noise(10) + draw(0.1, 0.35) * textures.fibers)
    # Fat or fluid lies between the fascicles, which run backward and upward.
    phase = (fields.superior * draw(0.5, 0.9) - fields.posterior * draw(0.6, 0.9)) * draw(1.5, 3.5) + noise(10)
    striation = clip_unit(xp.cos(phase) - 0.2) * clip_negative(draw(-0.4, 0.5))
    edema = lerp(contrast.muscle, contrast.fluid, clip_unit(0.3 + 0.3 * noise(4)))
    water = lerp(lerp(signal, contrast.fluid * draw(0, 0.8), striation), edema, is_torn)
    canvas.blend_tissue(acl, water, contrast.fat * striation * (1 - is_torn) * draw(0, 0.6))
    pcl = xp.where(anatomy.draw_flag(0.7) > 0, _compute_buckled_pcl_distance(canvas), fields.pcl)
    pcl = canvas.to_fraction(draw_distance(pcl, -0.8, 0.9))
    signal = lerp(contrast.tendon, contrast.cruciate, draw(0, 1)) * xp.exp(0.3 * noise(10) + 0.1 * textures.fibers)
    canvas.blend_tissue(pcl, signal)
    return acl * (1 - is_torn), pcl
