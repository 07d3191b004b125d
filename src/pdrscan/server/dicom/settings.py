"""Validated network settings of the DICOM storage service."""

import re
from dataclasses import dataclass

from pdrscan.core.errors import PdrscanError
from pdrscan.server.addresses import is_loopback

AE_TITLE_PATTERN = re.compile(r"(?=.*\S)[ -\[\]-~]{1,16}")
DESTINATION_PATTERN = re.compile(r"(?P<ae_title>.+)@\[?(?P<host>[\w.:-]+)\]?:(?P<port>[0-9]{1,5})")
NETWORK_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class ListenerSettings:
    """Where the service listens and what it accepts.

    Attributes:
        allowed_ae_titles: The calling AE titles to accept. Empty accepts any, on loopback only.

    Raises:
        PdrscanError: An AE title is invalid, or `allowed_ae_titles` is required and empty.
    """

    host: str
    port: int
    ae_title: str
    allowed_ae_titles: tuple[str, ...]
    max_object_megabytes: int
    max_associations: int

    def __post_init__(self) -> None:
        _check_ae_title("--ae-title", self.ae_title)
        for ae_title in self.allowed_ae_titles:
            _check_ae_title("--allow", ae_title)
        if not self.allowed_ae_titles and not is_loopback(self.host):
            raise PdrscanError(
                f"--host {self.host} is not a loopback address: "
                "give each calling AE title to accept with --allow AE_TITLE"
            )


@dataclass(frozen=True, kw_only=True)
class Destination:
    """A storage service that results are forwarded to."""

    ae_title: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


def parse_destination(text: str) -> Destination:
    """Parse `AE_TITLE@HOST:PORT`, or raise `PdrscanError`."""
    match = DESTINATION_PATTERN.fullmatch(text)
    if not match or not 0 < int(match["port"]) < 2**16:
        raise PdrscanError(
            f"--forward must be AE_TITLE@HOST:PORT, with PORT from 1 to 65535; got '{text}'"
        )
    _check_ae_title("--forward", match["ae_title"])
    return Destination(ae_title=match["ae_title"], host=match["host"], port=int(match["port"]))


def _check_ae_title(option: str, ae_title: str) -> None:
    if not AE_TITLE_PATTERN.fullmatch(ae_title):
        raise PdrscanError(
            f"{option}: an AE title must be 1 to 16 ASCII characters without a backslash; "
            f"got '{ae_title}'"
        )
