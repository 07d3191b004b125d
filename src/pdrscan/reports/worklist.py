"""`report.html`: the referral list as data, which the page renders 48 cards at a time."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from pdrscan.core.result import Result
from pdrscan.core.run_layout import REPORT_FILE
from pdrscan.referrals.exams import ExamImage
from pdrscan.referrals.outcomes import Referral
from pdrscan.reports.grader_outlines import OUTLINE_SIZE
from pdrscan.reports.html import render_template
from pdrscan.reports.overlays import MIN_HEAT_PROBABILITY
from pdrscan.reports.report_images import REGISTRATIONS_FILE, REVISION_FILE
from pdrscan.reports.visit_comparison import RegistrationCache, list_comparisons
from pdrscan.reports.worklist_data import build_exam_data, build_image_data
from pdrscan.storage.run_directory import RunRecord
from pdrscan.utils.filesystem import write_atomically, write_text

WORKLIST_FILES = (REPORT_FILE, REVISION_FILE, REGISTRATIONS_FILE)
DATA_PLACEHOLDER = "<!--data-->"  # Escaping keeps it out of every template value.
_JSON_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class WorklistWriter:
    """Writes a run's `report.html`, serializing only referrals that are new objects."""

    def __init__(self, run_directory: Path):
        self._run_directory = run_directory
        self._registrations = RegistrationCache(run_directory)
        # By `id(referral)`. Holding the referral prevents the reuse of its id.
        self._encoded_exams: dict[int, tuple[Referral, bytes]] = {}

    def write(
        self, referrals: Iterable[Referral], record: RunRecord, *, skipped: Iterable[Result] = ()
    ) -> None:
        """Replace the page atomically, then the revision script that an open page polls.

        Args:
            referrals: The rows of `referrals.csv`, in calling order.
            record: The run's `run.json`.
            skipped: The results of files that are not images.
        """
        exams_json = b",".join(self._encode_exams(list(referrals)))
        skipped_files = [build_image_data(ExamImage(result=result)) for result in skipped]
        revision = zlib.crc32(_encode_json(skipped_files), zlib.crc32(exams_json))
        run_json = _encode_json(
            {
                "revision": revision,
                "lesionColors": record.lesion_colors,
                "outlineSize": OUTLINE_SIZE,
                "skippedFiles": skipped_files,
            }
        )
        page = render_template(
            "worklist/page.html", run=record, min_heat_percent=round(100 * MIN_HEAT_PROBABILITY)
        )
        page_start, page_end = page.encode().split(DATA_PLACEHOLDER.encode())
        with write_atomically(self._run_directory / REPORT_FILE) as path, path.open("wb") as file:
            file.writelines([page_start, b"[", run_json, b",[", exams_json, b"]]", page_end])
        write_text(self._run_directory / REVISION_FILE, f"var latestRevision = {revision};\n")

    def _encode_exams(self, referrals: list[Referral]) -> list[bytes]:
        encoded_exams = self._encoded_exams
        new_referrals = [referral for referral in referrals if id(referral) not in encoded_exams]
        self._registrations.register_missing(
            comparison for referral in new_referrals for comparison in list_comparisons(referral)
        )
        for referral in new_referrals:
            exam_json = _encode_json(build_exam_data(referral, self._registrations))
            encoded_exams[id(referral)] = referral, exam_json
        self._encoded_exams = {id(referral): encoded_exams[id(referral)] for referral in referrals}
        return [exam_json for _, exam_json in self._encoded_exams.values()]


def _encode_json(value: object) -> bytes:
    """Return ASCII JSON without `<`, so that no text can end the script element."""
    return _JSON_ENCODER.encode(value).replace("<", "\\u003c").encode()
