"""Joint fluid and menisci. Each function returns the fractions of what it adds."""

from KneeSegLib.simulation.tissues.canvas import ABSENT_MM, Canvas, clip_negative, clip_unit, lerp
from KneeSegLib.simulation.tissues.inputs import Values
from KneeSegLib.simulation.tissues.surfaces import Surfaces


def add_fluid(canvas: Canvas, surfaces: Surfaces, body: Values) -> Values:
    """Add the effusion, the film on the cartilage and the fluid in its defects, within the fraction `body`."""
    xp, contrast, tightness, outer = canvas.xp, canvas.contrast, surfaces.tightness, surfaces.outer
    draw, noise, flag = canvas.appearance.draw_uniform, canvas.appearance.draw_noise, canvas.appearance.draw_flag
    effusion = lerp(draw(-0.8, 1.4), draw(1.5, 6), flag(0.3)) * (1 - 0.6 * tightness) - tightness * draw(0, 1)
    film = surfaces.has_cartilage * (draw(0, 1.5) - surfaces.dryness + 0.3 * effusion + 0.9 * noise(10))
    recess = canvas.fields.recess - effusion + 1.1 * noise(10) + 0.4 * noise(4)
    pockets = 2.5 * (draw(0.8, 3) - noise(10) + 0.4 * noise(4)) + outer / 3 + canvas.joint_distance / 25 + tightness
    fluid = canvas.to_fraction(xp.minimum(xp.minimum(outer - film, recess), pockets))
    # The joint space holds no fat: it is fluid or, in a tight joint, synovium.
    space = canvas.to_fraction(surfaces.gap - draw(1.5, 4))
    canvas.blend_tissue(space, lerp(contrast.meniscus, contrast.cartilage, draw(0, 0.7)))
    fluid = xp.maximum(fluid, space * clip_unit(1 - 2 * tightness + noise(25) * (tightness > 0)))
    fluid = xp.maximum(fluid, canvas.to_fraction(xp.minimum(surfaces.intact, outer) + 0.3) * flag(0.92)) * body
    debris = draw(0, 0.6) * clip_unit(canvas.noise_fields.mottle + noise(10) - draw(1, 4))
    fluid = canvas.exclude_later(fluid, outer)
    canvas.blend_tissue(fluid, contrast.fluid * (1 + 0.1 * noise(10)) * (1 - debris))
    return fluid


def add_menisci(canvas: Canvas, surfaces: Surfaces, fibrous_signal: Values) -> Values:
    """Add the menisci with their attachments, degeneration, tears and resection."""
    xp, contrast, gap, tightness = canvas.xp, canvas.contrast, surfaces.gap, surfaces.tightness
    draw, noise = canvas.anatomy.draw_uniform, canvas.anatomy.draw_noise
    distance = canvas.fields.meniscus - draw(-0.5, 0.35) + 0.25 * noise(10)
    # A meniscus is a wedge that conforms to both cartilage surfaces.
    wedge = xp.maximum(distance - draw(0.3, 1.5) - tightness, 0.5 * (gap - draw(3.5, 7)))
    distance = xp.minimum(distance, wedge) + 5 * clip_unit(noise(25) - draw(0, 1.2)) * canvas.anatomy.draw_flag(0.12)
    film = clip_unit(0.5 * noise(10) + draw(-0.7, 0.4) - 0.5 * tightness)
    meniscus = canvas.to_fraction(xp.maximum(distance, xp.where(film > 0, film - surfaces.outer, -ABSENT_MM)))

    draw, noise = canvas.appearance.draw_uniform, canvas.appearance.draw_noise
    attachment = canvas.to_fraction(distance - draw(0, 3) * clip_unit(0.6 + 0.5 * noise(10))) * clip_unit((gap - 5) / 2)
    texture = xp.exp(0.3 * noise(4) + 0.2 * canvas.noise_fields.mottle)
    canvas.blend_tissue(attachment * clip_unit(draw(0, 1.3)), fibrous_signal * texture * draw(0.8, 1.8))
    core = clip_unit(-distance / 2 - 0.3) * clip_negative(draw(-0.3, 0.45))
    degeneration = clip_unit(noise(4) - draw(0.5, 3)) * 0.6 + core
    signal = lerp(contrast.meniscus * xp.exp(0.15 * noise(10)), contrast.cartilage, degeneration)
    tear = clip_unit(1.2 - abs(noise(10)) * draw(8, 20)) * clip_unit(2 * noise(25)) * canvas.appearance.draw_flag(0.2)
    canvas.blend_tissue(meniscus, lerp(signal, contrast.fluid, 0.7 * tear))
    return meniscus
