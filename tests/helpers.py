"""Synthetic images, data sets and DICOM files, and a server launcher."""

import csv
import io
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from pdrscan.imaging.synthetic.new_vessels import add_new_vessels

PDRSCAN_COMMAND = [sys.executable, "-m", "pdrscan"]
TINY_RECIPE = """
frame_size = 128
[segmenter]
network = "mobilenetv3_small_050"
pretrained = false
size = 64
epochs = 2
mining_epochs = 1
fold_effort = 0.5
draws_per_photograph = 1
batch_size = 8
[classifier]
network = "mobilenetv3_small_050"
pretrained = false
size = 64
epochs = 2
batch_size = 8
"""


def wait_until(predicate, timeout=90):
    """Return the first true value of `predicate()`."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"condition not met within {timeout} s"
        time.sleep(0.05)
    return value


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def save_image(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def make_fundus_image(seed, size=160):
    """Return an orange disc with random vessels, so that no two seeds give duplicates."""
    rng = np.random.default_rng(seed)
    image = np.full((size, size, 3), (190, 95, 45), np.uint8)
    for _ in range(14):
        vertices = rng.uniform(0, size, 2) + rng.normal(0, size / 9, (8, 2)).cumsum(axis=0)
        cv2.polylines(image, [vertices.astype(np.int32)], False, (140, 50, 30), max(1, size // 100))
    image[np.hypot(*(np.indices((size, size)) - size / 2)) > size * 0.49] = 0
    return image


def make_dataset(root, count=36):
    """Write a data set with synthetic new vessels in every third image, and partial labels."""
    rows = []
    for index in range(count):
        image, has_pdr = make_fundus_image(index), index % 3 == 0
        if has_pdr:
            image, mask = add_new_vessels(image, (80, 80), 25, np.random.default_rng(index))
            save_image(mask, root / "masks" / "nv" / f"{index}.png")
        save_image(image, root / "images" / f"{index}.png")
        rows.append(
            {
                "image": f"images/{index}.png",
                "patient": f"p{index}",
                "source": "ab"[index % 2],
                "split": ("train", "train", "val", "test")[index // 3 % 4],
                "pdr": "yes" if has_pdr else "no",
                "category": "" if index % 5 == 4 else "active_nv" if has_pdr else "no_nv",
                "label_by": "makers",
                "outlined": "nv",
            }
        )
    write_csv(root / "labels.csv", rows)
    return root


def make_dicom_dataset(image, encoding="raw", **tags):
    pixels = np.asarray(image)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.update(
        {
            "SOPClassUID": uid.OphthalmicPhotography8BitImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "StudyInstanceUID": uid.generate_uid(),
            "SeriesInstanceUID": uid.generate_uid(),
            "SpecificCharacterSet": "ISO_IR 100",
            "Modality": "OP",
            "PatientID": "P7",
            "PatientName": "Müller^Made-up",
            "ImageLaterality": "L",
            "PixelSpacing": [0.01, 0.01],
        }
        | tags
    )
    photometric = "RGB" if pixels.ndim == 3 else "MONOCHROME2"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.NumberOfFrames = 1
    if encoding in ("jpeg", "jpeg2000"):
        stream, is_lossy = io.BytesIO(), encoding == "jpeg"
        options = {"quality": 97, "subsampling": 1} if is_lossy else {"no_jp2": True}
        Image.fromarray(pixels).save(stream, encoding, **options)
        dataset.PixelData = encapsulate([stream.getvalue()])
        dataset["PixelData"].is_undefined_length = True
        dataset.PhotometricInterpretation = "YBR_FULL_422" if is_lossy else "RGB"
        dataset.file_meta.TransferSyntaxUID = (
            uid.JPEGBaseline8Bit if is_lossy else uid.JPEG2000Lossless
        )
    return dataset


def save_dicom(image, path, encoding="raw", **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    make_dicom_dataset(image, encoding, **tags).save_as(path, enforce_file_format=True)
    if encoding == "lossless":
        import gdcm

        reader, writer = gdcm.ImageReader(), gdcm.ImageWriter()
        transcoder = gdcm.ImageChangeTransferSyntax()
        reader.SetFileName(str(path))
        assert reader.Read()
        transcoder.SetTransferSyntax(
            gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1)
        )
        transcoder.SetInput(reader.GetImage())
        assert transcoder.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(transcoder.GetOutput())
        assert writer.Write()
    return path


@contextmanager
def run_server(*arguments, port=0):
    command = [*PDRSCAN_COMMAND, *arguments, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address, port = re.search(
                r"(http://127.0.0.1:(\d+)/)", process.stdout.readline()
            ).group(1, 2)
            yield SimpleNamespace(process=process, address=address, port=int(port))
        finally:
            process.kill()
