"""Builders for tests and benchmarks of `report.html`."""

from pdrscan.core.labels import LESION_DISPLAY_NAMES
from pdrscan.reports.overlays import get_css_colors
from pdrscan.storage.run_directory import RunModelInfo, RunRecord, RunSettings


def make_run_record():
    return RunRecord(
        started="2027-01-08T09:00:00+00:00",
        versions={"pdrscan": "0.0.0"},
        model=RunModelInfo(directory=None, sha256="0123456789abcdef" * 4, thresholds={}),
        lesion_colors=get_css_colors(list(LESION_DISPLAY_NAMES)),
        settings=RunSettings(
            paths=[],
            working_directory=".",
            manifest=None,
            masks=False,
            dicom=False,
            device="cpu",
            cluster=None,
        ),
    )
