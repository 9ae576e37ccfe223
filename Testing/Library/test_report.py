import os
import re
import shutil
import subprocess
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from fixtures.dicom_datasets import create_dicom_slices, save_dicom
from fixtures.label_maps import add_unpaired_structures

from KneeSegLib.core.metadata import SegmentationMetadata, SignOff
from KneeSegLib.core.structures import AXIS_LEFT, AXIS_SUPERIOR
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.geometry.meshes import extract_isosurface
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.io.dicom.seg import write_dicom_seg
from KneeSegLib.io.scans import InputImage, read_scan
from KneeSegLib.morphology.definitions import MEASURES
from KneeSegLib.morphometry.reference_maps import (
    get_reference_regions,
    map_thickness_to_reference,
    map_values_to_reference,
)
from KneeSegLib.pipeline.export_data import ExportData
from KneeSegLib.report.flat_maps import render_flat_map, select_scale_maximum
from KneeSegLib.report.series import Series
from KneeSegLib.report.slices import SliceView
from KneeSegLib.report.structured import write_structured_report
from KneeSegLib.report.summary import describe_cartilage, format_key_measures
from KneeSegLib.report.surfaces import render_surfaces

GRID = Grid.from_center(20, 0.4)
PATIENT_NAME = "Müller^Åsa"
METADATA = SegmentationMetadata(
    "right", "review", method="auto", structure_verdicts={"femur": "ok", "tibia": "review", "patella": "ok"}
)


def create_series(scan, labels=None, **fields):
    labels = np.zeros(GRID.shape, np.uint8) if labels is None else labels
    return Series(Volume(scan, GRID), Volume(labels, GRID), ImageOrientation.from_grid(GRID), GRID.spacing, **fields)


@pytest.fixture(scope="module")
def export_data(sample_scan, sample_labels, tmp_path_factory):
    """A DICOM knee with menisci, and a hole in its femoral cartilage."""
    datasets = create_dicom_slices(
        sample_scan[:, ::2, ::2], PatientName=PATIENT_NAME, SpecificCharacterSet="ISO_IR 100"
    )
    for index, dataset in enumerate(datasets):
        dataset.InstanceNumber = 500 + index
    labels = add_unpaired_structures(sample_labels[:, ::2, ::2])
    values = sitk.GetArrayFromImage(labels)
    indices = np.argwhere(values == 2)
    center = indices[indices[:, 1] < np.quantile(indices[:, 1], 0.15)].mean(axis=0)
    values[tuple(indices[np.linalg.norm(indices - center, axis=1) < 5].T)] = 0
    image = sitk.GetImageFromArray(values)
    image.CopyInformation(labels)
    return ExportData.from_labels(image, read_scan(save_dicom(datasets, tmp_path_factory.mktemp("dicom"))), {}, False)


@pytest.fixture(scope="module")
def report_html(export_data, sample_scan, tmp_path_factory):
    """A signed report with a further coronal series."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    transforms = dict.fromkeys(("femur", "tibia", "patella"), Affine())
    replace(
        export_data.build_report("K1"),
        metadata=replace(METADATA, sign_off=SignOff("<i>R1</i>", "2025-03-04", "<script>fine</script>")),
        source=export_data.source,
        further_series=[(InputImage(sample_scan[:, ::7, ::2]), transforms)],
    ).save(path)
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def structured_report_path(export_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("structured")
    write_dicom_seg(export_data.labels, directory / "seg.dcm", METADATA, export_data.source.dicom_frames)
    write_structured_report(directory / "sr.dcm", directory / "seg.dcm", export_data.measurement.facts(), METADATA)
    return directory / "sr.dcm"


def test_result_outline_is_red_and_reference_green():
    prediction, reference = (np.zeros(GRID.shape, np.uint8) for _ in range(2))
    prediction[:, :, :5], reference[:, :, 15:] = 1, 1
    series = create_series(np.zeros(GRID.shape), prediction, reference=Volume(reference, GRID))
    row = np.asarray(SliceView(series, AXIS_SUPERIOR, np.zeros(3), 8, 200).render_image())[20]
    assert (row[[49, 150]] > 127).tolist() == [[True, False, False], [False, True, False]]


def test_bright_marrow_is_not_saturated():
    scan, labels = np.ones(GRID.shape), np.ones(GRID.shape, np.uint8)
    scan[:, :, :5], scan[:, :, 5:10] = 2.0, 2.5
    view = SliceView(create_series(scan, labels), AXIS_SUPERIOR, np.zeros(3), 8, 200)
    row = np.asarray(view.render_image(has_outlines=False))[20, :, 0]
    assert row[25] + 15 < row[75] < 255


@pytest.mark.parametrize("axis", range(3))
def test_projected_point_lies_on_its_voxel(axis):
    scan, index = np.zeros(GRID.shape), (3, 5, 14)
    scan[index] = 1
    point = GRID.get_points()[index]
    view = SliceView(create_series(scan), axis, point * (np.arange(3) == axis), 8, 400)
    row, column = np.argwhere(np.asarray(view.render_lines(np.empty((0, 2, 3)), point[None]))[..., 0] == 0).T
    brightness = np.asarray(view.render_image(has_outlines=False))[..., 0]
    assert np.any(brightness[row, column] > 220)  # The dot has no red, so it darkens the voxel in that channel.


@pytest.mark.parametrize(
    ("direction_sign", "medial_sign", "expected"),
    [
        (1, 1, "Sagittal slice 2 of 12, lateral"),
        (-1, -1, "Sagittal slice 11 of 12, medial"),
        (1, 0, "Sagittal slice 2 of 12"),
    ],
)
def test_caption_counts_slices_in_file_order(direction_sign, medial_sign, expected):
    image = sitk.Image(12, 8, 8, sitk.sitkUInt8)
    image.SetSpacing((4, 1, 1))
    image.SetDirection(np.diag([direction_sign, 1.0, 1.0]).ravel().tolist())
    orientation = ImageOrientation.from_image(image)
    labels = orientation.to_volume(sitk.GetArrayFromImage(image))
    series = Series(None, labels, orientation, orientation.grid.spacing, medial_sign)
    assert series.describe_slice(AXIS_LEFT, 1) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.5, "below the range"), (1.324, "within the range"), (1.4, "above the range"), (None, "not measured")],
)
def test_key_measure_is_compared_with_range(value, expected):
    morphology = dict.fromkeys(definition.key for definition in MEASURES) | {"insall_salvati": value}
    assert format_key_measures({"morphology": morphology, "menisci": {}})[1][-1] == expected


@pytest.mark.parametrize(
    "text",
    [
        "Reviewed by &lt;i&gt;R1&lt;/i&gt; on 2025-03-04.",
        "&lt;script&gt;fine",
        "No problem detected:</b> femur, patella",
        "0.72 to 1.32",
        "Medial meniscus extrusion",
        "1 full-thickness",
    ],
)
def test_first_page_contains_statement(report_html, text):
    assert text in report_html.partition("</section>")[0]


@pytest.mark.parametrize("text", ["needs review", "müller", "<script"])
def test_signed_report_omits_text(report_html, text):
    assert text not in report_html.lower()


@pytest.mark.parametrize(
    "pattern",
    [
        r"Axial image 5\d\d",
        r"Sulcus angle: [\d.]+ deg\. Axial image",
        r"Notch width index: [\d.]+\. Coronal slice \d+ of",
        r"Sagittal reformat, medial",
        r"Lateral meniscus: height and extrusion",
        r"1\. Trochlea\. \w+ (image|reformat)",
        r"Tibia: medial on the right",
    ],
)
def test_report_has_figure(report_html, pattern):
    assert re.search(f"<figcaption>{pattern}", report_html)


def test_reference_map_keeps_plate_mean(export_data):
    regions, thickness = get_reference_regions("tibia"), map_thickness_to_reference(export_data.measurement)["tibia"]
    mask = regions.get_mask("MT") & regions.footprint
    expected = export_data.measurement.regions["MT"]["ThCtAB"]
    assert np.average(thickness[mask], weights=regions.areas[mask]) == pytest.approx(expected, abs=0.08)


def test_voxel_values_map_to_their_plate(export_data):
    labels, surface = export_data.measurement.knee.labels, export_data.measurement.bone_surfaces["tibia"]
    points = labels.grid.get_mask_points(labels.values == 4)
    points = points[surface.regions.plate[surface.find_region_indices(points)] == "MT"]
    values = map_values_to_reference(surface, points, np.full(len(points), 40.0))
    assert values[surface.regions.get_mask("cMT") & surface.regions.footprint] == pytest.approx(40)
    assert np.isnan(values[surface.regions.get_mask("LT")]).all()


@pytest.mark.parametrize(("angle", "expected_channel"), [(0, 0), (180, 2)])
def test_surface_view_shows_nearer_mesh_without_holes(angle, expected_channel):
    grid = Grid.from_center(60, 1.0)
    spheres = [
        extract_isosurface(Volume(np.clip(6.5 - np.linalg.norm(grid.get_points() - center, axis=-1) / 2, 0, 1), grid))
        for center in ([0, -14, 0], [0, 14, 0])
    ]
    pixels = np.asarray(render_surfaces(list(zip(spheres, [(1, 0, 0), (0, 0, 1)], strict=True)), angle))
    assert np.flatnonzero(pixels[90:330, 90:330].any(axis=(0, 1))).tolist() == [expected_channel]


def test_first_page_names_plates_that_are_not_measured(export_data):
    facts = export_data.measurement.facts()
    facts["regions"] = facts["regions"] | {"P": {"ThCtAB": None}}
    assert describe_cartilage(facts)[0].endswith("Not measured: patella.")


def test_flat_map_has_medial_on_right():
    values = get_reference_regions("tibia").get_mask("MT").astype(float)
    pixels = np.asarray(render_flat_map("tibia", values, (0, 1), [(0, 0, 1), (1, 0, 0)]))
    assert np.nonzero((pixels == (255, 0, 0)).all(axis=-1))[1].min() > pixels.shape[1] / 2


@pytest.mark.parametrize(("values", "expected"), [([0.2, 1.7], 2), ([5.2, np.nan], 6), ([np.nan], 1)])
def test_scale_fits_values(values, expected):
    assert select_scale_maximum([np.array(values)]) == expected


@pytest.mark.skipif(not shutil.which("dciodvfy") and not os.environ.get("CI"), reason="dciodvfy is not installed")
def test_dciodvfy_finds_no_error_in_structured_report(structured_report_path):
    output = subprocess.run(["dciodvfy", structured_report_path], capture_output=True, check=False).stderr
    lines = output.decode(errors="replace").splitlines()
    assert "ComprehensiveSR" in lines
    assert [line for line in lines if line.startswith("Error") or "not present in standard" in line] == []


def test_structured_report_references_segments_with_their_measures(structured_report_path, export_data):
    report = highdicom.sr.srread(structured_report_path)
    segmentation = pydicom.dcmread(structured_report_path.with_name("seg.dcm"))
    groups = {group.tracking_identifier: group for group in report.content.get_volumetric_roi_measurement_groups()}
    group = groups["Cartilage MT: Medial tibia"]
    values = {item.name.value: item.value for item in group.get_measurements()}
    (segment_number,) = group.referenced_segment.referenced_segment_numbers
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert report.PatientName == PATIENT_NAME
    assert report.StudyInstanceUID == segmentation.StudyInstanceUID
    assert group.referenced_segment.referenced_sop_instance_uid == segmentation.SOPInstanceUID
    assert segmentation.SegmentSequence[segment_number - 1].SegmentLabel == "Tibial cartilage"
    assert [(site.value.meaning, site.laterality.meaning) for site in group.finding_sites] == [("Tibia", "Right")]
    assert values["ThCtAB"] == export_data.measurement.regions["MT"]["ThCtAB"]
    assert "Cartilage defect 1: Trochlea" in groups


def test_structured_report_has_morphology_that_was_measured(structured_report_path, export_data):
    (group,) = highdicom.sr.srread(structured_report_path).content.get_image_measurement_groups()
    expected = {key: value for key, value in export_data.measurement.morphology.values.items() if value is not None}
    assert {item.name.value: item.value for item in group.get_measurements()} == pytest.approx(expected, abs=1e-3)
