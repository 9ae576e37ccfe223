"""The order in which tissues are composited."""

from types import ModuleType

from KneeSegLib.simulation.tissues import joint, soft_tissue
from KneeSegLib.simulation.tissues.bone import add_bones
from KneeSegLib.simulation.tissues.canvas import Canvas
from KneeSegLib.simulation.tissues.cartilage import add_cartilage
from KneeSegLib.simulation.tissues.field_effects import apply_field_effects
from KneeSegLib.simulation.tissues.inputs import Contrast, Fields, SubjectParameters, Values
from KneeSegLib.simulation.tissues.ligaments import add_cruciate_ligaments
from KneeSegLib.simulation.tissues.random_source import NoiseFields
from KneeSegLib.simulation.tissues.surfaces import build_surfaces

CLASS_NAMES = (
    "background", "femur", "femoral_cartilage", "tibia", "tibial_cartilage", "patella", "patellar_cartilage",
    "meniscus", "acl", "pcl", "fibula", "fluid", "tendon",
)  # fmt: skip


def render_tissues(
    xp: ModuleType,
    spacing_mm: float,
    fields: Values,
    noise_groups: list[Values],
    scalars: Values,
    uniforms: Values,
    cartilage_loss: Values = 0.0,
) -> tuple[Values, Values, list[Values]]:
    """Render a batch of knees.

    Args:
        xp: `numpy` or `torch`.
        spacing_mm: The isotropic voxel size.
        fields: (batch, channels, *shape), in the order of `Fields`.
        noise_groups: For each group of `NOISE_SIZES_MM`, (batch, channels, *shape).
        scalars: (batch, count): the values of `Contrast`, then those of `SubjectParameters`.
        uniforms: (batch, 2, UNIFORM_COUNT) from 0 to 1: those of the anatomy, then those of the appearance.
        cartilage_loss: The fraction of the cartilage's thickness to remove at each voxel.

    Returns:
        The water signal, the fat signal, and the fraction of each class of `CLASS_NAMES` after the background.
    """
    one = xp.ones_like(scalars[:, 0, None, None, None])  # multiplying by it promotes float16 fields

    def split_channels(values: Values) -> list[Values]:
        return [values[:, index] * one for index in range(values.shape[1])]

    values, tissue_count = split_channels(scalars[..., None, None, None]), len(Contrast._fields)
    noise_fields = NoiseFields(*[split_channels(group) for group in noise_groups])
    contrast, subject = Contrast(*values[:tissue_count]), SubjectParameters(*values[tissue_count:])
    canvas = Canvas(xp, spacing_mm, Fields(*split_channels(fields)), noise_fields, contrast, subject, uniforms)

    surfaces = build_surfaces(canvas, cartilage_loss)
    small_vessels = soft_tissue.add_fat_and_muscle(canvas, surfaces)
    soft_tissue.add_distractors(canvas, surfaces)
    fibrous_signal = soft_tissue.add_capsule(canvas, surfaces)
    tendon, body = soft_tissue.add_tendons_and_skin(canvas, surfaces)
    fluid = joint.add_fluid(canvas, surfaces, body)
    acl, pcl = add_cruciate_ligaments(canvas)
    meniscus = joint.add_menisci(canvas, surfaces, fibrous_signal)
    add_cartilage(canvas, surfaces)
    fibula = add_bones(canvas, surfaces, small_vessels)
    water, fat = apply_field_effects(canvas, body)

    bones = [canvas.to_fraction(bone) for bone in surfaces.bones]
    plates = [canvas.to_fraction(outer) - bone for outer, bone in zip(surfaces.outers, bones, strict=True)]
    names = "femur", "tibia", "patella", "femoral_cartilage", "tibial_cartilage", "patellar_cartilage"
    fractions, free = {}, one
    for name, fraction in zip(names, bones + plates, strict=True):
        fractions[name] = xp.minimum(fraction, free)
        free = free - fractions[name]
    others = {"fibula": fibula, "meniscus": meniscus, "pcl": pcl, "acl": acl, "fluid": fluid, "tendon": tendon}
    for name, fraction in others.items():
        fractions[name] = fraction * free
        free = free - fractions[name]
    return water, fat, [fractions[name] for name in CLASS_NAMES[1:]]
