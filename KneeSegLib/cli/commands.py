"""The commands. Each calls the library function of the same name, and returns the lines to print."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import KneeSegLib
from KneeSegLib.cli.display import format_table, format_verdict
from KneeSegLib.cli.options import parse_label_map_flag, parse_settings, write_json_output
from KneeSegLib.cli.study_commands import run_batch, run_relaxometry, run_update
from KneeSegLib.core.errors import InputError, SegmentationError
from KneeSegLib.core.metadata import SignOff
from KneeSegLib.core.progress import Progress, scale_progress
from KneeSegLib.core.structures import RESEARCH_USE
from KneeSegLib.core.threads import preload_in_background
from KneeSegLib.io.atomic_write import write_json
from KneeSegLib.io.image_paths import check_image_name
from KneeSegLib.io.images import write_image
from KneeSegLib.io.json_files import read_json_object
from KneeSegLib.io.label_maps import read_label_map, write_labels
from KneeSegLib.io.outputs import check_outputs
from KneeSegLib.io.scans import InputImage, read_scan
from KneeSegLib.io.study import read_study
from KneeSegLib.io.tables import write_table
from KneeSegLib.methods.registry import preload_method
from KneeSegLib.models.model import get_bundled_model, resolve_model
from KneeSegLib.morphometry.nomenclature import VALIDATION_NOTICE, build_table_rows
from KneeSegLib.morphometry.tables import format_measurement_lines
from KneeSegLib.pipeline.export import OutputPaths
from KneeSegLib.pipeline.export_data import ExportData

if TYPE_CHECKING:
    from KneeSegLib.evaluation.scores import Scores

logger = logging.getLogger(__name__)
_RESULT_JSON_KEYS = {"verdict", "bone_verdict", "cartilage_verdict", "reasons", "notes", "method"}


def run_segment(args: Namespace, progress: Progress) -> list[str]:
    """Run `segment`."""
    outputs = OutputPaths(
        args.output, args.report, args.surfaces, subvoxel=args.subvoxel, structured_report=args.structured_report
    )
    settings = parse_settings(args)
    outputs.check_paths([*args.scan, args.reference, args.model], [args.json])
    progress(0, "Reading the scan")
    model = resolve_model(args.model)
    with preload_in_background(lambda: preload_method(args.method, model)):
        scans = read_study(args.scan, **_get_scan_selectors(args))
    for scan in scans:
        _log_series_list(scan)
    reference = None
    if args.reference:
        from KneeSegLib.evaluation.scores import read_checked_labels

        reference = read_checked_labels(args.reference, None, "reference")
    outputs.check_source(next((scan for scan in scans if scan.dicom_frames), None))
    try:
        result = KneeSegLib.segment(
            scans,
            method=args.method,
            model=model,
            side=args.side,
            settings=settings,
            draft=args.draft,
            structures=args.structures,
            output_spacing=args.output_spacing,
            progress=scale_progress(progress, 0.05, 0.9),
        )
    except SegmentationError as error:
        write_json_output(args, error.facts)
        raise
    progress(0.9, "Writing the results")
    scores = KneeSegLib.evaluate(result.labels, reference) if reference else None
    write_json_output(args, result.facts() | ({"scores": scores.facts()} if scores else {}))
    outputs.write_files(ExportData.from_segmentation(result), args.case, reference.image if reference else None, scores)
    return format_verdict(result.facts()) + (_format_scores(scores) if scores else [])


def run_evaluate(args: Namespace, progress: Progress) -> list[str]:
    """Run `evaluate`."""
    check_outputs([args.json], [args.labels, args.reference, args.roi])
    scores = KneeSegLib.evaluate(args.labels, args.reference, args.roi, label_map=parse_label_map_flag(args))
    write_json_output(args, scores.facts())
    return _format_scores(scores)


def run_measure(args: Namespace, progress: Progress) -> list[str]:
    """Run `measure`."""
    if args.regions:
        check_image_name(args.regions)
    check_outputs([args.output, args.json, args.regions], [args.labels])
    with preload_in_background(lambda: get_bundled_model().deformation_model):
        label_map = read_label_map(args.labels, parse_label_map_flag(args))
    measurement = KneeSegLib.measure(label_map, side=args.side)
    if args.regions:
        from KneeSegLib.morphometry.region_labels import create_region_labels
        from KneeSegLib.pipeline.region_files import write_region_labels

        write_region_labels(create_region_labels(measurement), label_map.image, args.regions)
    write_json_output(args, measurement.facts())
    if args.output:
        write_table(args.output, build_table_rows(measurement.facts()))
    return [
        *format_measurement_lines(measurement.facts(), format_table),
        f"Side: {measurement.side}.",
        *measurement.notes,
        VALIDATION_NOTICE,
        RESEARCH_USE,
    ]


def run_export(args: Namespace, progress: Progress) -> list[str]:
    """Run `export`."""
    if not any([args.output, args.report, args.surfaces, args.table, args.json, args.all, args.structured_report]):
        raise InputError("Name at least one of -o, --report, --surfaces, --table, --json and --all.")
    if args.comment and args.reader is None:
        raise InputError("--comment is part of a sign-off, so it needs --reader.")
    outputs = OutputPaths(args.output, args.report, args.surfaces, args.table, structured_report=args.structured_report)
    outputs.check_paths([args.labels, args.scan, args.facts, args.subvoxel], [args.json])
    metadata = read_json_object(args.facts) if args.facts else {}
    if args.facts and not metadata.keys() >= _RESULT_JSON_KEYS:
        cause = "is not the JSON file of a segmentation" if args.facts.exists() else "does not exist"
        raise InputError(f"{args.facts} {cause}.")
    progress(0, "Measuring and exporting")
    scan = read_scan(args.scan, **_get_scan_selectors(args)) if args.scan else None
    _log_series_list(scan)
    outputs.check_source(scan)
    export_data = KneeSegLib.export(
        args.labels,
        report=args.report,
        surfaces=args.surfaces,
        table=args.table,
        everything=args.all,
        scan=scan,
        facts=metadata,
        edited=args.edited,
        case=args.case,
        subvoxel=args.subvoxel,
        sign_off=None if args.reader is None else SignOff(args.reader, comment=args.comment),
        label_map=parse_label_map_flag(args),
    )
    if args.json:
        write_json(args.json, export_data.require_measurement().facts())
    # Last, so that their failure costs no other output.
    OutputPaths(labels=args.output, structured_report=args.structured_report).write_files(export_data)
    return []


def run_train(args: Namespace, progress: Progress) -> list[str]:
    """Run `train`."""
    if args.packages:  # Appended, so that it shadows none of Slicer's packages.
        sys.path.append(str(args.packages))
    check_outputs([args.output, args.json], [args.source])
    check_outputs([args.json], [args.add_to])
    result = KneeSegLib.train(
        args.source,
        args.output,
        method=args.method,
        add_to=args.add_to,
        paper=bool(args.preset),
        reference=args.reference,
        label_map=parse_label_map_flag(args),
        hold_out=args.hold_out,
        steps=args.steps,
        seed=args.seed,
        progress=progress,
    )
    write_json_output(args, result.to_dict())
    lines = [f"Trained on {result.cases} scans. {result.note}"]
    if result.calibrated:
        lines.append(f"The verdict is calibrated for: {', '.join(result.calibrated)}.")
    else:
        lines.append("The verdict is not calibrated: that needs 10 held-out subjects.")
    if result.dice:
        rows = [[key, f"{dice['bundled']:.3f}", f"{dice['new']:.3f}"] for key, dice in result.dice.items()]
        lines.append(f"Mean Dice on {result.held_out} held-out scans:")
        lines += format_table([["Structure", "Bundled model", "New model"], *rows])
    return lines


def run_crossval(args: Namespace, progress: Progress) -> list[str]:
    """Run `crossval`."""
    result = KneeSegLib.crossval(
        args.source,
        args.output,
        method=args.method,
        folds=args.folds,
        repeats=args.repeats,
        paper=bool(args.preset),
        location_only=args.location_only,
        label_map=parse_label_map_flag(args),
        seed=args.seed,
        progress=progress,
    )
    rows = [row for row in result.table() if row["case"] == "Overall"]
    columns = [key for key in rows[0] if key != "case"] if rows else []
    cells = [[f"{row[key]:.4f}" if isinstance(row[key], float) else str(row[key]) for key in columns] for row in rows]
    table = format_table([columns, *cells]) if rows else ["No structure could be scored."]
    return [*table, f"The tables and the box plot are in {args.output}."]


def run_simulate(args: Namespace, progress: Progress) -> list[str]:
    """Run `simulate`."""
    for path in filter(None, (args.output, args.truth)):
        check_image_name(path)
    check_outputs([args.output, args.truth], [args.labels, args.atlas and args.atlas / "labels.nii.gz"])
    progress(0, "Simulating")
    result = KneeSegLib.simulate(
        args.labels,
        preset=args.preset,
        atlas=args.atlas,
        seed=args.seed,
        slice_spacing=args.slice_spacing,
        plane=args.plane,
        flexion=args.flexion,
    )
    write_image(result.scan, args.output)
    if args.truth:
        write_labels(result.labels, args.truth)
    return []


def run_demo(args: Namespace, progress: Progress) -> list[str]:
    """Run `demo`."""
    result, scores = KneeSegLib.demo(args.output, progress)
    return [
        "The sample knee is simulated, so these scores say nothing about real scans.",
        *format_verdict(result.facts()),
        *_format_scores(scores),
        f"Open {args.output / 'report.html'}.",
    ]


COMMANDS: dict[str, Callable[[Namespace, Progress], list[str]]] = {
    "segment": run_segment,
    "evaluate": run_evaluate,
    "measure": run_measure,
    "relaxometry": run_relaxometry,
    "export": run_export,
    "train": run_train,
    "crossval": run_crossval,
    "simulate": run_simulate,
    "batch": run_batch,
    "update": run_update,
    "demo": run_demo,
}


def _get_scan_selectors(args: Namespace) -> dict[str, Any]:
    return {"echo": args.echo, "series": args.series, "series_number": args.series_number, "spacing": args.spacing}


def _log_series_list(scan: InputImage | None) -> None:
    if scan and scan.series_list:  # On standard error, because a series description can identify the patient.
        logger.warning("The scan has these series:\n%s", "\n".join(scan.series_list))


def _format_scores(scores: "Scores") -> list[str]:
    ski10_lines = [f"SKI10 score: {scores.ski10['score']:.1f}"] if scores.ski10 else []
    return [*format_table(scores.table()), *ski10_lines, *scores.notes]
