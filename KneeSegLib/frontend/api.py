"""The facade: all that the Slicer module imports from the library.

Slicer imports this at start-up and calls it on its GUI thread. Nothing here may therefore need a package that Slicer
does not bundle, or take long. Long work is a task (see `KneeSegLib.frontend.tasks`) or a command of the command line.
"""

from KneeSegLib.cohort.batch_directory import INDEX_FILE
from KneeSegLib.cohort.case_directory import CaseDirectory
from KneeSegLib.cohort.records import Decision
from KneeSegLib.cohort.review import Worklist
from KneeSegLib.core.constants import AUTO, DEFORMATION_MODEL, METHODS, SAMPLE_LABELS, SAMPLE_SCAN
from KneeSegLib.core.errors import InputError, KneeSegError, SegmentationError
from KneeSegLib.core.failures import describe_exception, save_failure_log
from KneeSegLib.core.metadata import SegmentationMetadata, SignOff
from KneeSegLib.core.settings import DEFAULT_SETTINGS, Option
from KneeSegLib.core.structures import (
    FEMUR,
    PAIRED_STRUCTURES,
    STRUCTURE_BY_KEY,
    STRUCTURES,
    Structure,
    select_structures,
)
from KneeSegLib.core.terminology import format_terminology_entry, parse_terminology_entry
from KneeSegLib.core.types import PathLike
from KneeSegLib.core.worker_protocol import DONE_EVENT, PREVIEW_EVENT, WorkerMonitor
from KneeSegLib.evaluation.table import format_score_table
from KneeSegLib.frontend.labels import CORRECT, MISSED, OVERSEGMENTED, compute_checksum
from KneeSegLib.frontend.payloads import (
    IMPORT_ROOT,
    PREVIEW_NAME,
    REQUEST_NAME,
    RESPONSE_NAME,
    SERVER_MODULE,
    read_payload,
    unpack_image,
    write_payload,
)
from KneeSegLib.frontend.scans import find_single_series
from KneeSegLib.geometry.grid import Array
from KneeSegLib.io.dicom.series import Series
from KneeSegLib.io.image_paths import get_image_suffix
from KneeSegLib.io.label_maps import read_label_map
from KneeSegLib.io.outputs import check_output_directory
from KneeSegLib.io.seg_nrrd import METADATA_TAG
from KneeSegLib.io.segment_names import match_segment
from KneeSegLib.morphology.definitions import MEASURES
from KneeSegLib.morphology.result import Morphology
from KneeSegLib.morphometry.nomenclature import REGIONS, THICKNESS_COLORS, format_region_table, format_volume_lines
from KneeSegLib.morphometry.tables import describe_defects, format_defect_table, format_meniscus_table
from KneeSegLib.training.pairs import find_pairs

# fmt: off
__all__ = [
    # Types and errors.
    "Array", "InputError", "KneeSegError", "PathLike", "SegmentationError", "describe_exception", "save_failure_log",
    # Methods, their settings, and the sample.
    "AUTO", "DEFAULT_SETTINGS", "DEFORMATION_MODEL", "METHODS", "SAMPLE_LABELS", "SAMPLE_SCAN", "Option",
    # Structures.
    "FEMUR", "PAIRED_STRUCTURES", "STRUCTURES", "STRUCTURE_BY_KEY", "Structure", "format_terminology_entry",
    "match_segment", "parse_terminology_entry", "select_structures",
    # Labels and their provenance.
    "CORRECT", "METADATA_TAG", "MISSED", "OVERSEGMENTED", "SegmentationMetadata", "SignOff", "compute_checksum",
    "read_label_map",
    # Workers, and the data that they exchange.
    "DONE_EVENT", "IMPORT_ROOT", "PREVIEW_EVENT", "PREVIEW_NAME", "REQUEST_NAME", "RESPONSE_NAME", "SERVER_MODULE",
    "WorkerMonitor", "read_payload", "unpack_image", "write_payload",
    # Measures, and their tables.
    "MEASURES", "REGIONS", "THICKNESS_COLORS", "Morphology", "describe_defects", "format_defect_table",
    "format_meniscus_table", "format_region_table", "format_score_table", "format_volume_lines",
    # Files, DICOM headers and batches.
    "INDEX_FILE", "CaseDirectory", "Decision", "Series", "Worklist", "check_output_directory", "find_pairs",
    "find_single_series", "get_image_suffix",
]
# fmt: on
