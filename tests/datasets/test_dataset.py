import numpy as np
import openpyxl
import pytest
from helpers import make_fundus_image, save_image, write_csv

from pdrscan.core.errors import DatasetError
from pdrscan.datasets.dataset import open_dataset
from pdrscan.datasets.masks import load_target_mask
from pdrscan.imaging.geometry import load_fundus_crop

MASK = np.full((4, 4), 255, np.uint8)


def open_row(**cells):
    (sample,) = open_dataset([{"image": "a.png"} | cells], needs_labels=False).samples
    return sample


@pytest.mark.parametrize(
    "table",
    [
        "image,grade,split\na.png,4,train\nb.png,0,val\n",
        "\ufeffImage;Grade;Split;;\r\na.png;4,0;Training;;\r\n;;;;\r\nb.png;0;Validation;;\r\n",
        'My eyes, 2026\n\n"image"\t"grade"\t"split"\n a.png \t4\tTRAIN\n\nb.png\t0\tval',
        "sep=;\nimage;pdr;split\na.png;TRUE;train\nb.png;No;val",
        "```csv\nFile name,grade,split\na.png,\xa04,train\xa0\nb.png,0,val\n```\n",
    ],
)
def test_open_dataset_reads_csv_variants(table, tmp_path):
    (tmp_path / "labels.csv").write_text(table, newline="")
    rows = [(item.image, item.split, item.has_pdr) for item in open_dataset(tmp_path).samples]
    assert rows == [("a.png", "train", True), ("b.png", "val", False)]


@pytest.mark.parametrize("source_name", [".", "labels.xlsx"])
def test_open_dataset_reads_xlsx(source_name, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Image", "Grade", "Camera"])
    workbook.active.append(["a.png", 4, "Topcon"])
    workbook.save(tmp_path / "labels.xlsx")
    (sample,) = open_dataset(tmp_path / source_name).samples
    assert sample.path == tmp_path / "a.png"
    assert sample.grade == "4"
    assert sample.cells["camera"] == "Topcon"


def test_open_dataset_resolves_headers_of_rows():
    cells = {"File name": "a.png", "Patient ID": "0071", "Laterality": "OS", "PDR": "yes"}
    (sample,) = open_dataset([cells]).samples
    assert sample.patient == "0071"
    assert sample.eye == "left"


def test_sample_distinguishes_assigned_split():
    assert open_row(split="test").has_stated_split
    assert not open_row(split="").has_stated_split


@pytest.mark.parametrize(("patient", "expected"), [("7", True), ("", False), ("mild/7", False)])
def test_sample_recognizes_missing_patient(patient, expected):
    assert open_row(image="images/mild/7.png", patient=patient).has_patient_id == expected


@pytest.mark.parametrize(
    ("masks_by", "expected"),
    [
        ("laser: drawn by Ada; nv: model outline accepted by Ada", {"nv"}),
        ("nv: model outline accepted by Ada; nv: found absent by Ben", {"nv"}),
        ("nv: model outline accepted by Ada; nv: drawn by Ben", set()),
        ("nv: absent by the class", set()),
    ],
)
def test_sample_lists_accepted_lesions(masks_by, expected):
    assert open_row(masks_by=masks_by).accepted_lesions == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"grade": "4", "category": "no_nv"}, "category 'no_nv' contradicts grade '4'"),
        ({"grade": "2", "category": "active_nv"}, "category 'active_nv' contradicts grade '2'"),
        ({"grade": "4", "pdr": "no"}, "pdr 'no' contradicts grade '4'"),
        ({"pdr": "no", "category": "past_nv"}, "pdr 'no' contradicts category 'past_nv'"),
        ({"grade": "5"}, "grade must be one of 0, 1, 2, 3, 4 or blank, not '5'"),
        ({"category": "activ_nv"}, "category must be one of"),
    ],
)
def test_open_dataset_names_invalid_line(cells, message):
    with pytest.raises(DatasetError, match=f"line 2: {message}"):
        open_dataset([{"image": "a.png", "category": "no_nv"}, {"image": "b.png"} | cells])


def test_assigned_splits_are_stratified_by_patient():
    rows = [
        {"image": f"{index}.png", "patient": str(index // 2), "pdr": str(index % 20 < 2)}
        for index in range(1000)
    ]
    dataset, reversed_dataset = open_dataset(rows), open_dataset(rows[::-1])
    assignments = {(sample.patient, sample.split) for sample in dataset.samples}
    assert assignments == {(sample.patient, sample.split) for sample in reversed_dataset.samples}
    assert len(assignments) == 500
    for split, fraction in (("train", 0.75), ("val", 0.08), ("test", 0.17)):
        samples = dataset.get_split(split)
        assert len(samples) == pytest.approx(1000 * fraction, abs=2)
        assert sum(sample.has_pdr for sample in samples) == pytest.approx(100 * fraction, abs=3)


@pytest.mark.parametrize("directory", ["NV", "Neovascularization", "new vessels"])
def test_open_dataset_normalizes_lesion_names(directory, tmp_path):
    mask_path = save_image(MASK, tmp_path / "masks" / directory / "a.png")
    rows = [{"image": "a.jpg", "outlined": ""}, {"image": "b.jpg", "outlined": "NVD"}]
    write_csv(tmp_path / "labels.csv", rows)
    dataset = open_dataset(tmp_path)
    assert dataset.lesions == ("nv",)
    assert dataset.find_mask_path(dataset.samples[0], "nv") == mask_path
    assert dataset.is_annotated(dataset.samples[1], "nv")


def test_load_target_mask_unites_directories(tmp_path):
    path = save_image(make_fundus_image(0), tmp_path / "a.png")
    left_half = np.zeros((160, 160), np.uint8)
    left_half[:, :80] = 255
    save_image(left_half, tmp_path / "masks/nvd/a.png")
    save_image(255 - left_half, tmp_path / "masks/nve/a.png")
    write_csv(tmp_path / "labels.csv", [{"image": "a.png"}])
    dataset = open_dataset(tmp_path)
    mask = load_target_mask(dataset, dataset.samples[0], "nv", load_fundus_crop(path, 64))
    assert mask[32, 8:56].all()


@pytest.mark.parametrize(
    ("images", "mask_name", "expected_images"),
    [
        (["photos/a.jpg"], "a.png", ["photos/a.jpg"]),
        (["images/a.jpg"], "A.PNG", ["images/a.jpg"]),
        (["images/a.jpg", "images/A.jpg"], "A.png", ["images/A.jpg"]),
        (["images/a.jpg", "images/A.jpg"], "a.png", ["images/a.jpg"]),
        (["x/a.jpg", "y/a.jpg"], "a.png", []),
        (["x/a.jpg", "y/a.jpg"], "y/a.jpg.png", ["y/a.jpg"]),
    ],
)
def test_find_mask_path_matches_names(images, mask_name, expected_images, tmp_path):
    save_image(MASK, tmp_path / "masks/nv" / mask_name)
    write_csv(tmp_path / "labels.csv", [{"image": image} for image in images])
    dataset = open_dataset(tmp_path)
    masked = [sample.image for sample in dataset.samples if dataset.find_mask_path(sample, "nv")]
    assert masked == expected_images


@pytest.mark.parametrize("cell", ["310", "310,0", "3.10E+02"])
def test_sample_parses_disc_center(cell):
    assert open_row(disc_x=cell, disc_y="20").disc_center == (310, 20)
