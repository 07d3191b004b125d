"""DICOM pixel data and metadata, as cameras and archives write them."""

import copy
import io
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from helpers import make_dicom_dataset, save_dicom
from PIL import Image, ImageCms
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, get_frame

import pdrscan
from pdrscan.core.errors import ImageReadError
from pdrscan.core.result import ImageMetadata
from pdrscan.imaging.io.reader import open_image, read_image


@pytest.fixture(scope="module")
def pixels(retina_image):
    return cv2.resize(retina_image, (480, 448), interpolation=cv2.INTER_AREA)


def measure_error(source, expected):
    return np.abs(read_image(source).pixels.astype(int) - expected).mean()


def encode_dataset(dataset):
    stream = io.BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def make_code_sequence(code_value):
    item = Dataset()
    item.CodeValue = code_value
    return [item]


@pytest.mark.parametrize("encoding", ["raw", "jpeg", "lossless", "jpeg2000"])
def test_read_image_decodes_transfer_syntax(encoding, pixels, tmp_path):
    path = save_dicom(pixels, tmp_path / "IM1", encoding)
    assert measure_error(path, pixels) < 2
    assert measure_error(path.read_bytes(), pixels) < 2


def test_read_image_decodes_rle(pixels):
    dataset = make_dicom_dataset(pixels[::4, ::4])
    dataset.compress(uid.RLELossless)
    assert measure_error(encode_dataset(dataset), pixels[::4, ::4]) == 0


@pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="DCMTK is not installed")
@pytest.mark.parametrize("options", ["+ep", "+es", "+ee", "+eb +cr", "+eb +fs 4"])
def test_read_image_decodes_dcmtk_jpeg(options, pixels, tmp_path):
    source_path = save_dicom(pixels, tmp_path / "raw")
    subprocess.run(["dcmcjpeg", *options.split(), source_path, tmp_path / "IM1"], check=True)
    assert measure_error(tmp_path / "IM1", pixels) < 2


def test_read_image_decodes_htj2k_syntax(pixels):
    # Pillow cannot encode HTJ2K; its decoder reads both kinds of code stream.
    dataset = make_dicom_dataset(pixels, "jpeg2000")
    dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    assert measure_error(encode_dataset(dataset), pixels) == 0


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2"])
def test_read_image_decodes_ycbcr_jpeg_tagged_rgb(subsampling, pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=97, subsampling=subsampling)
    dataset = make_dicom_dataset(pixels, "jpeg")
    dataset.PixelData = encapsulate([stream.getvalue()])
    dataset.PhotometricInterpretation = "RGB"
    assert measure_error(encode_dataset(dataset), pixels) < 2


@pytest.mark.parametrize(("bit_depth", "bits_stored"), [(10, 16), (13, 13), (12, 12), (16, 16)])
def test_read_image_scales_bit_depth(bit_depth, bits_stored, pixels):
    dataset = make_dicom_dataset((pixels * ((2**bit_depth - 1) / 255)).round().astype(np.uint16))
    dataset.BitsStored, dataset.HighBit = bits_stored, bits_stored - 1
    assert measure_error(encode_dataset(dataset), pixels) == 0


def test_read_image_keeps_underexposure(pixels):
    dataset = make_dicom_dataset(pixels.astype(np.uint16))
    dataset.BitsStored, dataset.HighBit = 12, 11
    assert measure_error(dataset, pixels / 16) < 1


def test_read_image_applies_icc_profile(pixels):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = (
        srgb_profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    )
    dataset = make_dicom_dataset(pixels[..., ::-1], ICCProfile=swapped_profile)
    assert measure_error(dataset, pixels) < 1


@pytest.mark.parametrize("removed_length", [128, 132])
def test_read_image_accepts_missing_preamble(removed_length, pixels, tmp_path):
    (tmp_path / "IM1").write_bytes(encode_dataset(make_dicom_dataset(pixels))[removed_length:])
    assert measure_error(tmp_path / "IM1", pixels) == 0


@pytest.mark.parametrize("implicit_vr", [True, False])
def test_read_image_accepts_missing_file_meta(implicit_vr, pixels, tmp_path):
    dataset = make_dicom_dataset(pixels, InstanceCreationDate="20260101", PatientName="")
    del dataset.file_meta, dataset.SpecificCharacterSet
    dataset.save_as(tmp_path / "IM1", implicit_vr=implicit_vr, little_endian=True)
    assert measure_error(tmp_path / "IM1", pixels) == 0


def test_read_image_does_not_modify_dataset(pixels):
    dataset = make_dicom_dataset(pixels)
    del dataset.file_meta
    original = copy.deepcopy(dataset)
    assert measure_error(dataset, pixels) == 0
    assert dataset == original
    assert not hasattr(dataset, "file_meta")


@pytest.mark.parametrize("frame_count", [None, 1, 2])
@pytest.mark.parametrize("encoding", ["raw", "jpeg", "jpeg2000"])
def test_read_image_rejects_second_frame(encoding, frame_count, pixels):
    dataset = make_dicom_dataset(pixels, encoding)
    if encoding == "raw":
        dataset.PixelData *= 2
    else:
        dataset.PixelData = encapsulate([get_frame(dataset.PixelData, 0)] * 2, has_bot=False)
    dataset.NumberOfFrames = frame_count
    with pytest.raises(ImageReadError, match="holds 2 images"):
        read_image(encode_dataset(dataset))


def test_open_image_reads_metadata(pixels):
    tags = {"PatientBirthDate": "19610203", "StudyDate": "20260304", "Laterality": "R"}
    dataset = make_dicom_dataset(pixels, ImageLaterality="", **tags)
    assert open_image(encode_dataset(dataset)).metadata == ImageMetadata(
        patient="P7",
        eye="right",
        patient_name="Müller^Made-up",
        birth_date="1961-02-03",
        date="2026-03-04",
    )


def test_open_image_skips_invalid_date(pixels):
    dataset = make_dicom_dataset(pixels, StudyDate="00000000", AcquisitionDateTime="202603051200")
    assert open_image(dataset).metadata.date == "2026-03-05"


@pytest.mark.parametrize(
    ("tags", "expected_reason"),
    [
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.5"}, "wide-field"),
        ({"HorizontalFieldOfView": 200}, "wide-field"),
        ({"SamplesPerPixelUsed": 2}, "false colours"),
        ({"ImageType": ["DERIVED", "PRIMARY", "MONTAGE", "COLOR"]}, "montage"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}, "angiogram"),
        ({"AcquisitionDeviceTypeCodeSequence": make_code_sequence("409903006")}, "outside"),
    ],
)
def test_screen_refuses_tagged_image_type(tags, expected_reason, pixels, model, tmp_path):
    (result,) = pdrscan.screen(save_dicom(pixels, tmp_path / "IM1", **tags), model)
    assert result.flag == "ungradable"
    assert result.p_pdr is None
    assert expected_reason in result.reason


def test_open_image_accepts_color_photograph_tags(pixels):
    tags = {"ImageType": ["ORIGINAL", "PRIMARY", "", "COLOR"], "HorizontalFieldOfView": 60}
    assert open_image(make_dicom_dataset(pixels, **tags)).metadata.image_type is None
