import pytest

from pdrscan.core.errors import OutputConflictError
from pdrscan.utils.filesystem import write_atomically, write_bytes, write_text
from pdrscan.utils.ownership import check_outputs, claim_outputs, delete_outputs, record_outputs


def write_report(directory, command, text, **options):
    with claim_outputs(directory, command, ["report.html"], **options):
        write_text(directory / "report.html", text)


def test_claim_replaces_own_file(tmp_path):
    write_report(tmp_path, "evaluate", "first")
    write_report(tmp_path, "evaluate", "second")
    assert [path.read_text() for path in tmp_path.glob("report*")] == ["second"]


def test_claim_refuses_user_file(tmp_path):
    (tmp_path / "report.html").write_text("user")
    with pytest.raises(OutputConflictError, match=r"report\.html"):
        write_report(tmp_path, "evaluate", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user"]


def test_claim_refuses_other_command(tmp_path):
    write_report(tmp_path, "study", "study")
    with pytest.raises(OutputConflictError, match="pdrscan study"):
        write_report(tmp_path, "evaluate", "new", adopt=True)


def test_claim_adopts_unrecorded_file(tmp_path):
    (tmp_path / "report.html").write_text("version 1")
    write_report(tmp_path, "evaluate", "new", adopt=True)
    assert (tmp_path / "report.html").read_text() == "new"


def test_claim_keeps_edited_files(tmp_path):
    write_report(tmp_path, "evaluate", "generated")
    for text in ("first edit", "second edit"):
        (tmp_path / "report.html").write_text(text)
        write_report(tmp_path, "evaluate", "generated")
    assert (tmp_path / "report.edited-1.html").read_text() == "first edit"
    assert (tmp_path / "report.edited-2.html").read_text() == "second edit"


def test_claim_resumes_interrupted_write(tmp_path):
    record_outputs(tmp_path, "evaluate", ["report.html"])
    (tmp_path / "report.html").write_text("written before the kill")
    write_report(tmp_path, "evaluate", "new")
    assert [path.read_text() for path in tmp_path.glob("report*")] == ["new"]


def test_check_creates_nothing(tmp_path):
    check_outputs(tmp_path / "output", "evaluate", ["report.html"])
    assert not (tmp_path / "output").exists()


def test_delete_keeps_user_files(tmp_path):
    write_report(tmp_path, "evaluate", "generated")
    (tmp_path / "notes.txt").write_text("user")
    delete_outputs(tmp_path, "evaluate", ["report.html", "notes.txt"])
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["notes.txt"]


def test_failed_write_keeps_content(tmp_path):
    path = tmp_path / "new" / "table.csv"
    write_bytes(path, b"old", durable=True)
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [path.read_text() for path in path.parent.iterdir()] == ["old"]
