"""The cohort's page: mean maps on the reference shape, group plots, and agreement with the references."""

import re
from collections import defaultdict
from collections.abc import Sequence

from KneeSegLib.cohort import batch_directory as batch_files
from KneeSegLib.cohort.agreement import CohortAgreement
from KneeSegLib.cohort.batch_directory import BatchDirectory
from KneeSegLib.cohort.case_directory import CHANGE_MAPS_FILE, RELAXOMETRY_MAPS_FILE, THICKNESS_MAPS_FILE
from KneeSegLib.cohort.case_rows import CaseSnapshot
from KneeSegLib.cohort.change import Change, VisitPair
from KneeSegLib.cohort.data_dictionary import AGREEMENT_COLUMNS
from KneeSegLib.cohort.group_statistics import GroupStatistics
from KneeSegLib.cohort.measure_rows import WHOLE_LAYER, LongRow, format_time_measure
from KneeSegLib.cohort.surface_maps import MeanMaps, get_reference_coordinates, read_maps, write_maps
from KneeSegLib.io.atomic_write import write_text
from KneeSegLib.io.tables import open_table
from KneeSegLib.report.cohort_plots import write_bland_altman_plot, write_group_plot

_THICKNESS, _CHANGE, _AGREEMENT_PLOT = "thickness", "change", "bland-altman"
_PLOT_NAME = re.compile(rf"({_THICKNESS}|{_CHANGE}|T\w+_mean(-change)?|{_AGREEMENT_PLOT})(-by-column-\d+)?\.png")
_MIN_KNEE_COUNT = 2


class CohortOverview:
    """Accumulates the cases and changes of a batch, one at a time."""

    def __init__(self) -> None:
        self._agreement, self._withheld_count = CohortAgreement(), 0
        # The keys are "thickness", "change" or a relaxometry quantity; for the maps, with the visit.
        self._maps: dict[tuple[str, int], MeanMaps] = defaultdict(MeanMaps)
        self._groups = {
            _THICKNESS: GroupStatistics(_THICKNESS, "Thickness, ThCtAB (mm)"),
            _CHANGE: GroupStatistics(_CHANGE, "Change of ThCtAB (mm)"),
        }

    def add_case(self, snapshot: CaseSnapshot, rows: Sequence[LongRow]) -> None:
        """Include a case that has the `rows` in measurements.csv."""
        if not rows:
            return
        if snapshot.record.reference:
            self._agreement.add_case(rows, snapshot.is_corrected)
        sources, visit = [(_THICKNESS, "ThCtAB", THICKNESS_MAPS_FILE)], snapshot.record.visit_number or 1
        if snapshot.relaxometry and (quantity := snapshot.relaxometry.result.get("quantity")):
            sources.append((quantity, format_time_measure(quantity), RELAXOMETRY_MAPS_FILE))
            self._groups.setdefault(quantity, GroupStatistics(format_time_measure(quantity), f"Mean {quantity} (ms)"))
        for key, measure, file_name in sources:
            values = {row.region: row.value for row in rows if row.measure == measure and row.layer == WHOLE_LAYER}
            self._groups[key].add_knee(visit, snapshot.kept_cells, values)
            self._maps[key, visit].add_maps(read_maps(snapshot.case.path / file_name))

    def add_change(self, pair: VisitPair, change: Change, baseline_cells: dict[str, str]) -> None:
        """Include a change unless it is withheld. Its groups are those of the first visit's kept cells."""
        self._withheld_count += change.is_withheld
        visit = pair.follow_up_record.visit_number or 1
        if (times := change.time_change) and not change.is_withheld:
            name, title = f"{format_time_measure(times.quantity)}-change", f"Change of mean {times.quantity} (ms)"
            means = {key[0]: item.value for key, item in times.differences.items() if item and key[1] == WHOLE_LAYER}
            self._groups.setdefault(name, GroupStatistics(name, title)).add_knee(visit, baseline_cells, means)
        if change.differences and not change.is_withheld:
            values = {region: item.value for (region, key), item in change.differences.items() if key == "ThCtAB"}
            self._groups[_CHANGE].add_knee(visit, baseline_cells, values)
            self._maps[_CHANGE, visit].add_maps(read_maps(pair.follow_up.path / CHANGE_MAPS_FILE))

    def write_files(self, directory: BatchDirectory) -> list[str]:
        """Replace the page, its plots, the maps and agreement.csv, and return the names to link to."""
        plot_directory, agreement = directory.path / batch_files.PLOT_DIRECTORY, self._agreement
        names = [batch_files.COHORT_PAGE_FILE, batch_files.COHORT_MAPS_FILE, batch_files.AGREEMENT_FILE]
        stale_plots = [path for path in plot_directory.glob("*.png") if _PLOT_NAME.fullmatch(path.name)]
        for path in [*stale_plots, *(directory.path / name for name in names)]:
            path.unlink(missing_ok=True)
        plots = {}
        for plot in (plot for groups in self._groups.values() for plot in groups.iterate_plots()):
            write_group_plot(plot_directory / f"{plot.name}.png", plot)
            plots[plot.name] = plot.caption
        if thicknesses := agreement.get_plate_thicknesses():
            write_bland_altman_plot(plot_directory / f"{_AGREEMENT_PLOT}.png", thicknesses)
            plots[_AGREEMENT_PLOT] = "Bland-Altman plot of ThCtAB, with the bias and the 95 % limits of agreement."
        agreement_rows = list(agreement.iterate_rows())
        if agreement_rows:
            with open_table(directory.path / batch_files.AGREEMENT_FILE, list(AGREEMENT_COLUMNS)) as write_row:
                for row in agreement_rows:
                    write_row(row)
        if plots or agreement_rows:
            self._write_page(directory, plots, agreement_rows)
        return [name for name in names if (directory.path / name).exists()]

    def _write_page(
        self, directory: BatchDirectory, plots: dict[str, str], agreement_rows: list[Sequence[object]]
    ) -> None:
        from KneeSegLib.report.cohort_page import CohortMap, render_cohort_page

        maps = [
            CohortMap(key, visit, means.knee_count, means.compute_means())
            for (key, visit), means in sorted(self._maps.items())
            if means.knee_count >= _MIN_KNEE_COUNT
        ]
        arrays = {
            f"{item.quantity.replace('*', 'star')}_visit{item.visit}_{bone_key}": values
            for item in maps
            for bone_key, values in item.maps.items()
        }
        if arrays:
            write_maps(directory.path / batch_files.COHORT_MAPS_FILE, arrays | get_reference_coordinates())
        page = render_cohort_page(
            maps=maps,
            plots={f"{batch_files.PLOT_DIRECTORY}/{name}.png": caption for name, caption in plots.items()},
            agreement_rows=[list(AGREEMENT_COLUMNS), *agreement_rows] if agreement_rows else [],
            withheld_count=self._withheld_count,
            corrected_count=self._agreement.corrected_count,
        )
        write_text(directory.path / batch_files.COHORT_PAGE_FILE, page)
