import pytest

from pdrscan.core.errors import PdrscanError
from pdrscan.server.dicom.settings import Destination, ListenerSettings, parse_destination


def make_settings(**overrides):
    defaults = {
        "host": "127.0.0.1",
        "port": 0,
        "ae_title": "PDRSCAN",
        "allowed_ae_titles": (),
        "max_object_megabytes": 1,
        "max_associations": 1,
    }
    return ListenerSettings(**defaults | overrides)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "clinic.invalid"])
def test_settings_require_allow_list_beyond_loopback(host):
    with pytest.raises(PdrscanError, match="--allow AE_TITLE"):
        make_settings(host=host)
    assert make_settings(host=host, allowed_ae_titles=("CAMERA",)).host == host


@pytest.mark.parametrize("ae_title", ["", "  ", "A" * 17, "A\\B", "KAMERÄ"])
def test_settings_reject_invalid_ae_title(ae_title):
    with pytest.raises(PdrscanError, match="--allow: an AE title must be"):
        make_settings(allowed_ae_titles=(ae_title,))


@pytest.mark.parametrize(
    ("text", "host"), [("PACS@localhost:104", "localhost"), ("PACS@[::1]:104", "::1")]
)
def test_parse_destination_splits_fields(text, host):
    assert parse_destination(text) == Destination(ae_title="PACS", host=host, port=104)


@pytest.mark.parametrize(
    "text", ["", "localhost:104", "PACS@localhost", "PACS@:104", "PACS@localhost:70000"]
)
def test_parse_destination_rejects_malformed_text(text):
    with pytest.raises(PdrscanError, match="AE_TITLE@HOST:PORT"):
        parse_destination(text)
