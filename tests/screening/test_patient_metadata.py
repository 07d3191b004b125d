import csv
import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from referral_helpers import make_exam_image

from pdrscan.core.errors import PdrscanError
from pdrscan.core.result import ImageMetadata
from pdrscan.referrals.exams import ExamImage
from pdrscan.referrals.referral_list import ReferralList
from pdrscan.screening.identity import ImageSource
from pdrscan.screening.manifest import Manifest
from pdrscan.screening.patient_metadata import IdentityResolver


def make_source(name, root="/export", **fields):
    return ImageSource(path=f"{root}/{name}", relative_path=name, **{"sha256": name} | fields)


def make_dicom_source(name, patient, eye, **tags):
    return make_source(name, metadata=ImageMetadata(patient, eye, **tags))


def load_manifest(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return Manifest.from_file(path)


def resolve(names, manifest=None, pattern=None):
    sources = [make_source(name) if isinstance(name, str) else name for name in names]
    return IdentityResolver(manifest, pattern).resolve(sources)


def get_patients(resolution):
    return [identity.patient for identity in resolution.identities]


def build_referral_list(flags_by_name, manifest=None, pattern=None):
    resolution = resolve(flags_by_name, manifest, pattern)
    images = [
        ExamImage(
            result=identity.apply(make_exam_image("", "", flag, image=name).result),
            identity=identity,
        )
        for (name, flag), identity in zip(flags_by_name.items(), resolution.identities, strict=True)
    ]
    return ReferralList(images, resolution.patient_list)


def get_outcomes(referral_list):
    return {referral.exam.patient: referral.outcome for referral in referral_list}


CLEAR_PATIENT = {"20_left.jpg": "no_pdr_found", "20_right.jpg": "no_pdr_found"}


@pytest.mark.parametrize("name", ["20_right (2).jpg", "20_right_macula.jpg", "20 R 143501.jpg"])
def test_extra_image_makes_patient_urgent(name):
    assert get_outcomes(build_referral_list(CLEAR_PATIENT | {name: "urgent"})) == {"20": "urgent"}


@pytest.mark.parametrize("name", ["20_macula.jpg", "20/x.jpg", "020_left.jpg", "more/20_left.jpg"])
def test_doubtful_urgent_image_prevents_routine(name):
    referrals = build_referral_list(CLEAR_PATIENT | {name: "urgent"}).referrals
    assert [referral.outcome for referral in referrals] == ["urgent", "unassigned"]
    assert name in referrals[1].reason


def test_doubtful_clear_image_allows_routine():
    outcomes = get_outcomes(build_referral_list(CLEAR_PATIENT | {"20_x.jpg": "no_pdr_found"}))
    assert outcomes == {"": "unassigned", "20": "routine"}


def test_image_missing_from_manifest_prevents_routine(tmp_path):
    manifest = load_manifest(tmp_path / "m.csv", "image,patient\n20_left,P7\n20_right,P7\n")
    referral_list = build_referral_list(CLEAR_PATIENT | {"20_right (2).jpg": "urgent"}, manifest)
    assert get_outcomes(referral_list) == {"20": "urgent", "P7": "unassigned"}


@pytest.mark.parametrize(
    ("names", "expected_patients", "expected_warning"),
    [
        (["0066001/IMG_OD_1.jpg", "0066002/IMG_OD_1.jpg"], ["", ""], "'{patient}/*_{eye}_*'"),
        (["siteA/10_left.jpg", "siteB/10_left.jpg"], ["siteA/10", "siteB/10"], "kept apart"),
        (["ab12_left.jpg", "AB12_right.jpg"], ["ab12", "AB12"], "AB12, ab12 are kept apart"),
        (["IMG_0001.jpg", "1_left.jpg"], ["", "1"], "No patient is known for 1 of 2 images"),
    ],
)
def test_resolve_reports_ambiguous_names(names, expected_patients, expected_warning):
    resolution = resolve(names)
    assert get_patients(resolution) == expected_patients
    assert expected_warning in " ".join(resolution.warnings)


@pytest.mark.parametrize(
    "names",
    [
        ["left/10_left.jpg", "right/10_right.jpg"],
        ["10/a/10_left.jpg", "10/b/10_right.jpg"],
        ["10_left.jpg", make_source("10_right.jpg", "/run/dropped/ab", is_upload=True)],
    ],
)
def test_resolve_joins_directories_of_one_patient(names):
    resolution = resolve(names)
    assert get_patients(resolution) == ["10", "10"]
    assert resolution.warnings == []


def test_resolve_ignores_placeholder_dicom_id():
    sources = [make_dicom_source(name, "ANON", "left", patient_name=name) for name in "ab"]
    resolution = resolve(sources)
    assert get_patients(resolution) == ["", ""]
    assert "The DICOM id ANON identifies nobody." in resolution.warnings


@pytest.mark.parametrize(
    ("other_tags", "expected_count"),
    [
        ({"patient_name": "Roe^Ann"}, 2),
        ({"birth_date": "1971-01-01"}, 2),
        ({"issuer": "B"}, 2),
        ({"patient_name": "DOE^JANE^M", "issuer": ""}, 1),
    ],
)
def test_resolve_separates_dicom_people(other_tags, expected_count):
    tags = {"patient_name": "Doe^Jane", "birth_date": "1960-01-01", "issuer": "A"}
    sources = [
        make_dicom_source("a", "7", "left", **tags),
        make_dicom_source("b", "7", "right", **tags | other_tags),
    ]
    assert len(set(get_patients(resolve(sources)))) == expected_count


def test_resolve_takes_each_field_from_first_source(tmp_path):
    manifest = load_manifest(tmp_path / "m.csv", "File name,Patient ID\n9_left,0071\n")
    source = make_dicom_source("5/2026-03-04/9_left.dcm", "8", "right", date="2020-01-01")
    [identity] = resolve([source], manifest, "{patient}/{date}/*").identities
    assert identity.patient == "0071"
    assert identity.date == "2026-03-04"
    assert identity.eye == "right"


@pytest.mark.parametrize("pattern", ["{patient}", "{patient}/{eye}"])
def test_pattern_ignores_received_file(pattern):
    resolution = resolve([make_dicom_source(f"{'a1' * 32}.dcm", "7", "left")], pattern=pattern)
    assert get_patients(resolution) == ["7"]
    assert resolution.warnings == []


def test_patient_list_joins_by_id(tmp_path):
    text = "Patient,Patient ID,Visit date\nJane Doe,AB1,4 March 2026\nAnn Roe,71,\n"
    manifest = load_manifest(tmp_path / "m.csv", text)
    names = {"ab1_left.jpg": "urgent", "0071_left.jpg": "no_pdr_found"}
    rows = [referral.as_row() for referral in build_referral_list(names, manifest)]
    assert [row["patient"] for row in rows] == ["ab1", "0071", "71"]
    assert rows[0]["list_Patient"] == "Jane Doe"
    assert rows[0]["date"] == "2026-03-04"
    assert "similar id 0071" in rows[2]["reason"]
    assert "71 is not joined to the images of 0071" in resolve(names, manifest).warnings[-1]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("image,eye\na/1.jpg,both\n", "line 2: eye must be"),
        ("image,patient\n1.jpg,7\n", "could be /export/a/1.jpg or /export/b/1.jpg"),
        ("image,patient\na/1.jpg,7\nA/1,8\n", "line 3: 'A/1' is listed before"),
        ("image,patient\n2.jpg,7\n", "no 'image' names an input"),
        ("image,note\na/1.jpg,x\n", "no row has"),
        ("patient\n1.23457E+11\n", "rounded the patient id"),
        ("patient,Visit date\n7,03/04/2026\n", "line 2, column 'Visit date'.*'03/04/2026' is amb"),
    ],
)
def test_check_rejects_unclear_manifest(text, expected_message, tmp_path):
    sources = [make_source("a/1.jpg"), make_source("b/1.jpg")]
    with pytest.raises(PdrscanError, match=expected_message):
        IdentityResolver(load_manifest(tmp_path / "m.csv", text)).check(sources)


def test_check_ignores_sidecar_file(tmp_path):
    resolver = IdentityResolver(load_manifest(tmp_path / "m.csv", "image,patient\nimg_1,7\n"))
    resolver.check([make_source("img_1.xml"), make_source("img_1.jpg")])
    assert list(resolver.manifest.pinned_hashes.values()) == ["img_1.jpg"]


def test_manifest_header_states_date_order(tmp_path):
    manifest = load_manifest(tmp_path / "m.csv", "ID,Visit date (DD/MM/YYYY)\n7,03/04/2026\n")
    assert manifest.rows[0].date == "2026-04-03"


@pytest.mark.parametrize("march_name", ["IMG_1.jpg", "images/IMG_1.jpg"])
@pytest.mark.parametrize("cell", ["IMG_1.jpg", "img_1"])
def test_check_rejects_manifest_of_other_directory(march_name, cell, tmp_path, monkeypatch):
    for name in (f"march/{march_name}", "april/IMG_1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    monkeypatch.chdir(tmp_path / "april")
    manifest = load_manifest(tmp_path / "march/m.csv", f"image,patient\n{cell},7\n")
    sources = [make_source("IMG_1.jpg", tmp_path / "april")]
    with pytest.raises(PdrscanError, match=f"describes .*march/{march_name}"):
        IdentityResolver(manifest).check(sources)
    assert get_patients(resolve(sources, manifest)) == [""]


def test_manifest_matches_copies_of_its_images(tmp_path):
    for name in ("card", "copy"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").write_text("same")
    manifest = load_manifest(tmp_path / "card/m.csv", "image,patient\n1.jpg,7\n")
    assert get_patients(resolve([make_source("1.jpg", tmp_path / "copy")], manifest)) == ["7"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_saved_manifest_follows_content(is_deleted, tmp_path):
    manifest = load_manifest(tmp_path / "m.csv", "image,patient,eye\n/export/IMG_1.jpg,7,L\n")
    resolve([make_source("IMG_1.jpg", sha256="march")], manifest)
    if is_deleted:
        (tmp_path / "m.csv").unlink()
    restored = Manifest.from_json(manifest.as_json())
    reused_name = make_source("IMG_1.jpg", sha256="april")
    moved_file = make_source("IMG_1.jpg", "/archive", sha256="march")
    assert get_patients(resolve([reused_name], restored)) == [""]
    assert get_patients(resolve([reused_name, moved_file], restored)) == ["", "7"]


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("{patient}/{date}/cap_{eye}_*", "0071/2026-03-25/CAP_OD_1.jpg"),
        ("**/{patient}_{date}_{eye}.png", "a/b/0071_20260325_R.png"),
        ("{date:DMY}\\{patient}{eye}", "25.03.26/0071RE"),
        ("{patient}/{date}/*{eye}*", "0071/25 Mar 2026/file_od_colour.jpg"),
        ("{patient}/{patient}-{date}-{eye}", "0071/0071-2026-03-25-right eye.tif"),
    ],
)
def test_pattern_reads_path(pattern, name):
    [identity] = resolve([name], pattern=pattern).identities
    assert identity.patient == "0071"
    assert identity.date == "2026-03-25"
    assert identity.eye == "right"


@pytest.mark.parametrize(
    ("pattern", "expected_message"),
    [
        ("{name}/*", "'{name}' is not one of"),
        ("{patient/*", "is not one of"),
        ("*/*", "must have"),
        ("{patient}_{eye}", "fits no path.*--pattern '{patient}/{date}/{eye}'"),
        ("{patient}/{date}/*", "'03-04-2026' is ambiguous.*date:DMY"),
    ],
)
def test_check_rejects_unclear_pattern(pattern, expected_message):
    with pytest.raises(PdrscanError, match=expected_message):
        IdentityResolver(pattern=pattern).check([make_source("0071/03-04-2026/OD.jpg")])


@pytest.mark.parametrize(
    ("layout", "expected_pattern"),
    [
        ("{}/2026-03-25/cap_OD_1.jpg", "{patient}/{date}/*_{eye}_*"),
        ("north/20260325/{}/OS/IMG_1.jpg", "*/{date}/{patient}/{eye}/*"),
        ("OD_{}_20260325.jpg", "{eye}_{patient}_{date}"),
    ],
)
def test_resolve_suggests_pattern(layout, expected_pattern):
    names = [layout.format(patient) for patient in ("0071", "0072")]
    assert f"--pattern '{expected_pattern}'" in resolve(names).warnings[0]
    assert get_patients(resolve(names, pattern=expected_pattern)) == ["0071", "0072"]


@st.composite
def generate_export(draw):
    """Return the person and flag of each image by path, manifest rows, and a pattern.

    Ids are unique within a directory only, and several layouts hide them.
    """
    people = draw(
        st.lists(
            st.tuples(st.sampled_from(["", "a", "b"]), st.sampled_from(["7", "07", "ab1", "AB1"])),
            min_size=1,
            max_size=5,
            unique=True,
        )
    )
    layouts = [
        *("{id}_{eye}", "{id}-{eye} (2)", "{id} {eye}_macula", "{id}_{eye}_143501", "{id}_x{n}"),
        *("{id}/IMG_{eye}_1", "{id}/Canon_{eye}", "{id}/{eye}", "20260325_{eye}_{n}", "DSC{n}"),
    ]
    images, rows = {}, []
    for person_index, (site, patient) in enumerate(people):
        for _ in range(draw(st.integers(1, 4))):
            eye = draw(st.sampled_from(["left", "right", "OD", "OS"]))
            stem = draw(st.sampled_from(layouts)).format(id=patient, eye=eye, n=len(images))
            name = posixpath.join(site, f"{stem}.jpg")
            if name not in images:
                flag = draw(st.sampled_from(["no_pdr_found"] * 3 + ["urgent", "error"]))
                images[name] = person_index, flag
                if draw(st.integers(0, 3)) == 0:
                    rows.append(f"/export/{name},P{person_index}\n")
    return images, rows, draw(st.sampled_from([None, "a/{patient}/*_{eye}_*"]))


def build_generated_list(export, directory):
    images, rows, pattern = export
    manifest = rows and load_manifest(directory / "m.csv", "image,patient\n" + "".join(rows))
    flags_by_name = {name: flag for name, (_, flag) in images.items()}
    return build_referral_list(flags_by_name, manifest or None, pattern)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(export=generate_export())
def test_people_are_never_merged(export, output_directory):
    images, _, _ = export
    for referral in build_generated_list(export, output_directory):
        people = {images[image.result.image][0] for image in referral.exam.images}
        assert len(people) <= 1


@settings(derandomize=True, max_examples=200, deadline=None)
@given(export=generate_export())
def test_every_image_and_eye_is_accounted_for(export, output_directory):
    images, _, _ = export
    build_generated_list(export, output_directory).write_tables(output_directory)
    patient_rows, referral_rows = (
        list(csv.DictReader((output_directory / name).read_text().splitlines()))
        for name in ("patients.csv", "referrals.csv")
    )
    assert sum(int(row["photographs"]) for row in patient_rows) == len(images)
    assert sum(int(row["image_count"]) for row in referral_rows) == len(images)
    for row in referral_rows:
        if row["outcome"] == "routine":
            assert row["left_flag"] == row["right_flag"] == "no_pdr_found"
    cleared_rows = [row for row in patient_rows if row["patient_flag"] == "no_pdr_found"]
    for patient in {row["patient"] for row in cleared_rows}:
        eyes = {row["eye"] for row in cleared_rows if row["patient"] == patient}
        assert eyes >= {"left", "right"}
