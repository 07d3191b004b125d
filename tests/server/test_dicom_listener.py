import errno
import io

import numpy as np
import pydicom
import pytest
from helpers import make_dicom_dataset
from pacs_helpers import associate, send_datasets
from pydicom import uid

from pdrscan.core.errors import PdrscanError
from pdrscan.server.dicom.listener import open_listener
from pdrscan.server.dicom.settings import ListenerSettings


def make_settings(port=0, allowed_ae_titles=()):
    return ListenerSettings(
        host="127.0.0.1",
        port=port,
        ae_title="PDRSCAN",
        allowed_ae_titles=allowed_ae_titles,
        max_object_megabytes=1,
        max_associations=2,
    )


def make_blank_dataset(side, **tags):
    return make_dicom_dataset(np.zeros((side, side, 3), np.uint8), **tags)


def test_listener_answers_echo():
    with open_listener(make_settings(), [].append) as port, associate(port) as association:
        assert association.send_c_echo().Status == 0


@pytest.mark.parametrize(
    "sop_class", [uid.VLPhotographicImageStorage, uid.OphthalmicTomographyImageStorage]
)
def test_listener_stores_object(sop_class):
    contents, dataset = [], make_blank_dataset(8, SOPClassUID=sop_class)
    with open_listener(make_settings(), contents.append) as port:
        assert send_datasets(port, [dataset]) == [0]
    assert [pydicom.dcmread(io.BytesIO(content)) for content in contents] == [dataset]


def test_listener_reports_storage_failure():
    def fail_with_full_disk(content):
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_listener(make_settings(), fail_with_full_disk) as port:
        assert send_datasets(port, [make_blank_dataset(8)]) == [0xA700]


def test_listener_limits_size_per_object():
    contents = []
    with open_listener(make_settings(), contents.append) as port:
        assert send_datasets(port, [make_blank_dataset(600)]) == [None]
        assert send_datasets(port, [make_blank_dataset(500)] * 3) == [0, 0, 0]
    assert len(contents) == 3


def test_listener_checks_calling_ae_title():
    with open_listener(make_settings(allowed_ae_titles=("CAMERA",)), [].append) as port:
        with associate(port, calling_ae_title="OTHER") as association:
            assert association.is_rejected
        with associate(port, calling_ae_title="CAMERA") as association:
            assert association.is_established


def test_listener_limits_associations():
    with (
        open_listener(make_settings(), [].append) as port,
        associate(port) as first,
        associate(port) as second,
        associate(port) as third,
    ):
        assert first.is_established
        assert second.is_established
        assert third.is_rejected


def test_listener_reports_port_in_use():
    with (
        open_listener(make_settings(), [].append) as port,
        pytest.raises(PdrscanError, match=f"cannot listen on 127.0.0.1:{port}"),
        open_listener(make_settings(port), [].append),
    ):
        pass
