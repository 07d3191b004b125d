import pytest
from import_helpers import BOX, assert_box, import_files, load_mask, select_cells
from PIL import Image

EYEPACS_TABLE = "image,level\n10_left,4\n10_right,0\n"
EYEPACS_IMAGES = {"train/10_left.jpeg": 1, "train/10_right.jpeg": 2}


@pytest.mark.parametrize(
    "files",
    [
        {"trainLabels.csv": EYEPACS_TABLE},
        {"trainLabels.csv/trainLabels.csv": EYEPACS_TABLE},
        {"trainLabels.csv": EYEPACS_TABLE, "sample/10_left.jpeg": 1},
    ],
)
def test_eyepacs_reads_download(files, cli):
    rows = import_files(cli, "eyepacs", files | EYEPACS_IMAGES)
    expected = [("10", "left", "yes"), ("10", "right", "no")]
    assert select_cells(rows, "patient", "eye", "pdr") == expected


def test_eyepacs_keeps_test_set(cli):
    files = {
        "trainLabels.csv": EYEPACS_TABLE,
        "retinopathy_solution.csv": "image,level,Usage\n1_left,4,Private\n",
        "test/1_left.jpeg": 3,
    }
    rows = import_files(cli, "eyepacs", files | EYEPACS_IMAGES)
    assert select_cells(rows, "split", "grade") == [("train", "4"), ("train", "0"), ("test", "4")]


def test_aptos_clears_conflicting_grades(cli):
    files = {f"train_images/{name}.png": seed for name, seed in (("a", 1), ("b", 1), ("c", 2))}
    files["train.csv"] = "id_code,diagnosis\na,2\nb,4\nc,3\n"
    rows = import_files(cli, "aptos", files)
    assert select_cells(rows, "grade", "patient") == [("", ""), ("", ""), ("3", "")]
    assert rows["a"]["split"] == rows["b"]["split"]
    assert import_files(cli, "aptos", files) == rows


def test_idrid_moves_duplicate_out_of_test(cli):
    header = "Image name,Retinopathy grade,Risk of macular edema ,,,\n"
    table_prefix = "2. Groundtruths/{}. IDRiD_Disease Grading_{} Labels.csv"
    files = {
        "1. Original Images/a. Training Set/IDRiD_001.jpg": 1,
        "1. Original Images/b. Testing Set/IDRiD_001.jpg": 2,
        "1. Original Images/b. Testing Set/IDRiD_002.jpg": 1,
        table_prefix.format("a", "Training"): header + "IDRiD_001,3,2,,,\n",
        table_prefix.format("b", "Testing"): header + "IDRiD_001,4,0\nIDRiD_002,3,0",
    }
    rows = import_files(cli, "idrid", files)
    assert select_cells(rows, "split", "grade") == [("train", "3"), ("test", "4"), ("train", "3")]


def test_idrid_segmentation_reads_masks(cli):
    mask = Image.fromarray(BOX).convert("P")
    mask.putpalette([0, 0, 0, 255, 0, 0])
    directory = "2. All Segmentation Groundtruths"
    files = {
        "1. Original Images/a. Training Set/IDRiD_01.jpg": 1,
        "1. Original Images/b. Testing Set/IDRiD_81.jpg": 2,
        f"{directory}/a. Training Set/2. Haemorrhages/IDRiD_01_HE.tif": mask,
        f"{directory}/b. Testing Set/3. Hard Exudates/IDRiD_81_EX.tif": mask.convert("RGBA"),
    }
    rows = import_files(cli, "idrid-segmentation", files)
    assert_box("haemorrhage", "train_IDRiD_01")
    assert_box("hard_exudate", "test_IDRiD_81")
    assert "cotton_wool" in rows["train_IDRiD_01"]["outlined"]


def test_ddr_joins_grades_and_masks(cli):
    files = {
        "DR_grading/train.txt": "a.jpg 4\r\n\r\n",
        "DR_grading/valid.txt": "b.jpg 2\n",
        "DR_grading/test.txt": "c.jpg 5\n",
    }
    for seed, (split, name) in enumerate((("train", "a"), ("valid", "b"), ("test", "c"))):
        label_directory = "segmentation label" if split == "valid" else "label"
        files[f"DR_grading/{split}/{name}.jpg"] = seed
        files[f"lesion_segmentation/{split}/image/{name}.jpg"] = seed
        files[f"lesion_segmentation/{split}/{label_directory}/HE/{name}.tif"] = BOX * 255
    import_files(cli, "ddr", files, "--images", "source/DR_grading")
    rows = import_files(cli, "ddr-segmentation", {})
    assert select_cells(rows, "split", "grade", "gradable", "outlined") == [
        ("train", "4", "", "haemorrhage"),
        ("val", "2", "", "haemorrhage"),
        ("test", "", "no", "haemorrhage"),
    ]
    assert_box("haemorrhage", "b")


@pytest.mark.parametrize(
    ("keywords", "has_retinopathy", "expected"),
    [
        ("lens dust\uff0cnormal fundus", 0, ("0", "no", "")),
        ("severe nonproliferative retinopathy", 1, ("3", "no", "")),
        ("laser spot,severe proliferative diabetic retinopathy", 1, ("4", "yes", "")),
        ("laser spot\uff0cmoderate non proliferative retinopathy", 1, ("", "", "")),
        ("diabetic retinopathy", 1, ("", "", "")),
        ("pathological myopia", 0, ("", "no", "")),
        ("cataract", 1, ("", "", "")),
        ("low image quality", 0, ("", "", "no")),
    ],
)
def test_odir_maps_keywords(keywords, has_retinopathy, expected, cli):
    header = ["ID", "Left-Fundus", "Right-Fundus"]
    header += ["Left-Diagnostic Keywords", "Right-Diagnostic Keywords", "D"]
    row = [7, "7_left.jpg", "7_right.jpg", keywords, "normal fundus", has_retinopathy]
    files = {
        "data.xlsx": [header, row],
        "Training Images/7_left.jpg": 1,
        "Training Images/7_right.jpg": 2,
        "preprocessed_images/7_left.jpg": 3,
    }
    rows = import_files(cli, "odir", files)
    assert select_cells(rows, "grade", "pdr", "gradable") == [expected, ("0", "no", "")]
    assert select_cells(rows, "patient", "eye") == [("odir_7", "left"), ("odir_7", "right")]


def test_deepdrid_separates_wide_field(cli):
    files = {
        "regular-fundus-training/regular-fundus-training.csv": (
            "image_id,Overall quality,left_eye_DR_Level,right_eye_DR_Level\n1_l1,1,4,\n1_r3,0,2,\n"
        ),
        "regular-fundus-training/Images/1/1_l1.jpg": 1,
        "regular-fundus-training/Images/1/1_r3.jpg": 2,
        "Evaluation/Challenge1_labels.xlsx": [["image_id", "DR_Levels"], ["9_r1", 3]],
        "Evaluation/Challenge2_labels.xlsx": [["image_id", "Overall quality"], ["9_r1", 1]],
        "Evaluation/Images/9/9_r1.jpg": 3,
        "ultra-widefield-validation/ultra-widefield-validation.csv": "image_id,DR_level\n1_l1,5\n",
        "ultra-widefield-validation/Images/1/l1.jpg": 4,
    }
    rows = import_files(cli, "deepdrid", files)
    assert select_cells(rows, "patient", "eye", "split", "grade", "gradable", "field") == [
        ("deepdrid_1", "left", "train", "4", "yes", "standard"),
        ("deepdrid_1", "", "train", "2", "", "standard"),
        ("deepdrid_9", "right", "test", "3", "yes", "standard"),
        ("deepdrid_wide_1", "left", "val", "", "no", "wide"),
    ]


def test_messidor_2_pairs_eyes(cli):
    files = {
        "messidor_data.csv": (
            "image_id,adjudicated_dr_grade,adjudicated_dme,adjudicated_gradable\n"
            "IM01.jpg,4,0,1\nIM02.jpg,,,0\n"
        ),
        "messidor-2.csv": "left;right\nIM02.JPG;IM01.JPG\n",
        "IMAGES/IM01.JPG": 1,
        "IMAGES/IM02.JPG": 2,
    }
    rows = import_files(cli, "messidor-2", files)
    assert select_cells(rows, "patient", "eye", "grade", "gradable") == [
        ("messidor_IM02", "right", "4", "yes"),
        ("messidor_IM02", "left", "", "no"),
    ]


def test_fgadr_ignores_unknown_nv(cli):
    files = {f"Seg-set/Original_Images/{index}.png": index for index in range(3)}
    files["Seg-set/DR_Seg_Grading_Label.csv"] = "0.png,4\n1.png,4\n2.png,2\n"
    files["Seg-set/Neovascularization_Masks/0.png"] = BOX + 127
    rows = import_files(cli, "fgadr", files)
    assert_box("nv", "0")
    assert (load_mask("nv", "1") == 127).all()
    assert rows["2"]["outlined"] == "nv"


def test_retinal_lesions_keeps_ignored_pixels(cli):
    files = {
        "dr_grades.csv": "image id,kaggle label,our label\n5_left,3,4\n",
        "images_896x896/5_left.jpg": 1,
        "lesion_segs_896x896/5_left/neovascularization.png": BOX * 127,
        "lesion_segs_896x896/5_left/fibrous_proliferation.png": BOX * 255,
    }
    rows = import_files(cli, "retinal-lesions", files)
    assert select_cells(rows, "grade", "patient") == [("4", "5")]
    assert load_mask("nv", "5_left").max() == 127
    assert_box("fibrous", "5_left")


def test_maples_uses_messidor_images(cli):
    files = {
        "train/diagnosis.csv": "name,DR,ME\n2005_PP,R4A,M0\n",
        "train/Neovascularization/2005_PP.png": BOX > 0,
        "messidor/Base11/2005_PP.tif": 1,
    }
    rows = import_files(cli, "maples", files, "--images", "source/messidor")
    assert select_cells(rows, "pdr", "outlined") == [("yes", "nv")]
    assert_box("nv", "2005_PP")


def test_class_directories_give_grades(cli):
    files = {"3/b.jpg": 3, "5/c.jpg": 4, "No_DR/a.png": 1, "Proliferate_DR/a.PNG": 2}
    rows = import_files(cli, "folders", files)
    assert list(rows) == ["3/b", "5/c", "No_DR/a", "Proliferate_DR/a"]
    assert select_cells(rows, "grade", "gradable") == [("3", ""), ("", "no"), ("0", ""), ("4", "")]
