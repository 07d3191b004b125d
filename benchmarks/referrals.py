"""Time patient identification and the referral list on generated results. No image is read.

python benchmarks/referrals.py
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import openpyxl

from pdrscan.core.annotations import Reading
from pdrscan.core.result import Flag, Result
from pdrscan.referrals.exams import ExamImage
from pdrscan.referrals.referral_list import ReferralList
from pdrscan.screening.identity import ImageSource
from pdrscan.screening.manifest import Manifest
from pdrscan.screening.patient_metadata import IdentityResolver
from pdrscan.utils.tables import write_table

ROW_COUNTS = (25_000, 50_000, 100_000)
EXAM_COUNT = 20_000
COLUMNS = ("File name", "Patient ID", "Laterality", "Visit date")


def measure[Value](label: str, function: Callable[..., Value], *arguments: object) -> Value:
    """Print the CPU time of one call, which other load on the machine affects little."""
    start_time = time.process_time()
    value = function(*arguments)
    print(f"{label}: {time.process_time() - start_time:.2f} s")
    return value


def measure_matching(directory: Path, row_count: int) -> None:
    """Match a manifest to images that are all named `IMG_0001.jpg`."""
    rows = [
        (f"{index:06}/IMG_0001.jpg", f"{index // 2:06}", "LR"[index % 2], "2026-03-04")
        for index in range(row_count)
    ]
    table_path = directory / "manifest.csv"
    write_table(table_path, COLUMNS, (dict(zip(COLUMNS, row, strict=True)) for row in rows))
    manifest = measure(f"{row_count} rows, read CSV", Manifest.from_file, table_path)
    if row_count == max(ROW_COUNTS):
        workbook = openpyxl.Workbook(write_only=True)
        worksheet = workbook.create_sheet()
        for row in (COLUMNS, *rows):
            worksheet.append(row)
        workbook.save(directory / "manifest.xlsx")
        measure(f"{row_count} rows, read xlsx", Manifest.from_file, directory / "manifest.xlsx")
    sources = [
        ImageSource(path=str(directory / "export" / name), relative_path=name, sha256=name)
        for name, *_ in rows
    ]
    resolution = measure(f"{row_count} rows, match", IdentityResolver(manifest).resolve, sources)
    assert resolution.unassigned_count == 0


def measure_refresh(directory: Path) -> None:
    """Build a list of `EXAM_COUNT` exams, then apply one grader's save and rewrite the tables."""
    images = [
        ExamImage(
            sha256=f"{index}",
            result=Result(
                image=f"{index}.jpg",
                flag=Flag.NO_PDR_FOUND,
                reason="No PDR found.",
                p_pdr=index * 7919 % 1000 / 100_000,
                is_referable=False,
                patient=f"{index // 4}",
                eye=("left", "right")[index % 2],
                date=f"2026-0{1 + index // 2 % 2}-01",
            ),
        )
        for index in range(2 * EXAM_COUNT)
    ]
    referral_list = measure(f"{EXAM_COUNT} exams, build", ReferralList, images)
    measure(f"{EXAM_COUNT} exams, first write", referral_list.write_tables, directory)
    reading = Reading.model_construct(grader="Ada", mode="assisted", category="active_nv")

    def save_reading() -> None:
        referral_list.update_readings("7", [reading])
        referral_list.write_tables(directory)
        assert referral_list.referrals[0].decided_by == "Ada"

    measure(f"{EXAM_COUNT} exams, save and rewrite", save_reading)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for row_count in ROW_COUNTS:
            measure_matching(Path(directory), row_count)
        measure_refresh(Path(directory))


if __name__ == "__main__":
    main()
