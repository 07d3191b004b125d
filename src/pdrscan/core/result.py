"""One input's result: a row of `results.csv`, and the outlines."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from pdrscan.core.labels import ImageType, Laterality, Lesion

if TYPE_CHECKING:
    from PIL import Image

    from pdrscan.core.arrays import BoolArray, NumericArray, RgbImage

type Polygon = list[tuple[float, float]]
type ImageLoader = Callable[[], RgbImage]

_IMAGE_LOADER_ATTRIBUTE = "_image_loader"


class Flag(StrEnum):
    """The model's verdict on PDR for one input. Members are in worklist order."""

    URGENT = "urgent"
    REVIEW = "review"
    ERROR = "error"
    UNGRADABLE = "ungradable"
    NO_PDR_FOUND = "no_pdr_found"
    SKIPPED = "skipped"

    @property
    def rank(self) -> int:
        """The position in worklist order; 0 is the most urgent."""
        return _FLAG_RANKS[self]


_FLAG_RANKS = {flag: rank for rank, flag in enumerate(Flag)}


@dataclass(frozen=True)
class ImageMetadata:
    """What is known about an image apart from its pixels. Unknown text fields are "".

    Attributes:
        patient: The patient id.
        eye: The laterality.
        date: The exam date, in ISO 8601.
        patient_name: DICOM Patient's Name. With `birth_date` and `issuer`, it distinguishes
            people who share a patient id.
        birth_date: DICOM Patient's Birth Date, in ISO 8601.
        issuer: DICOM Issuer of Patient ID.
        image_type: The image type, if the file's tags state one.
    """

    patient: str = ""
    eye: Laterality | None = None
    _: KW_ONLY
    date: str = ""
    patient_name: str = ""
    birth_date: str = ""
    issuer: str = ""
    image_type: ImageType | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """The screening result of one input: a row of `results.csv`, and the lesion outlines.

    Scores are None where the model cannot judge the input.

    Attributes:
        image: The input's path as given, or a name such as `array 0`.
        flag: The model's verdict on PDR.
        reason: The cause of the flag, in plain words.
        category: The most probable class. A flagged image can be `no_nv`, so act on `flag`.
        p_no_nv: The probability of no new vessels (NV). The four class probabilities sum to 1.
        p_past_nv: The probability of treated or regressed NV.
        p_ambiguous: The probability of a lesion that resembles NV.
        p_active_nv: The probability of active NV.
        p_pdr: `p_past_nv + p_active_nv`.
        p_referable: The probability of ICDR grade 2 or above.
        is_referable: Whether `p_referable` reaches the model's threshold; None if not assessed.
        grade: The estimated ICDR grade, 0 to 4; None for an ungradable image.
        gradable: `yes`, `no`, or "" for a skipped file.
        nv_area: The outlined NV, in percent of the field of view.
        nv_site: `disc`, `elsewhere`, `both`, or "" without NV or without an optic disc.
        patient: The patient id, or "" if unknown.
        eye: `left`, `right`, or "" if unknown.
        date: The exam date in ISO 8601, or "" if unknown.
        width: The width of the upright image in pixels.
        height: The height of the upright image in pixels.
        field_box: Left, top, right and bottom of the field of view.
        outlines: Polygons by lesion, in pixels of the upright image. A polygon inside another
            is a hole.
    """

    image: str
    flag: Flag
    category: str = ""
    p_no_nv: float | None = None
    p_past_nv: float | None = None
    p_ambiguous: float | None = None
    p_active_nv: float | None = None
    p_pdr: float | None = None
    gradable: str = ""
    reason: str
    nv_area: float | None = None
    nv_site: str = ""
    patient: str = ""
    eye: str = ""
    grade: int | None = None
    width: int | None = None
    height: int | None = None
    date: str = ""
    p_referable: float | None = None
    is_referable: bool | None = None
    field_box: tuple[int, int, int, int] | None = None
    outlines: dict[str, list[Polygon]] = field(default_factory=dict, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields by name, in a form that JSON can hold."""
        values = dict(vars(self))
        values.pop(_IMAGE_LOADER_ATTRIBUTE, None)
        return values

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Result:
        """Return the result that `as_dict` gave `stored` for."""
        values: dict[str, Any] = stored | {"flag": Flag(stored["flag"])}
        return cls(**values)

    def get_mask(self, lesion: str = Lesion.NV) -> BoolArray:
        """Rasterize the outlines of one lesion.

        Args:
            lesion: `nv`, `fibrous`, `preretinal_haemorrhage`, `laser`, or a key of `outlines`.

        Returns:
            A boolean array of shape (height, width); all False if the lesion was not found.

        Raises:
            PdrscanError: The image is unreadable or ungradable, so that an empty mask would
                wrongly mean that it has no lesion.
            ValueError: `lesion` is unknown.
        """
        from pdrscan.reports.result_display import rasterize_outlines

        return rasterize_outlines(self, lesion)

    def render_overlay(self, image: NumericArray | Image.Image | None = None) -> Image.Image:
        """Draw the outlines on the image.

        Args:
            image: The screened image. By default a file is read again, and an image that was
                screened from memory is restored from a copy at the model's resolution.

        Returns:
            An RGB PIL image of `width` by `height` pixels.

        Raises:
            PdrscanError: The image cannot be read, or its size differs from the screened one.
        """
        from pdrscan.reports.result_display import render_overlay

        return render_overlay(self, image, vars(self).get(_IMAGE_LOADER_ATTRIBUTE))

    def with_image_loader(self, image_loader: ImageLoader) -> Self:
        # Not a field, so that `dataclasses.asdict` and data frames hold only the result's values.
        result = copy.copy(self)
        object.__setattr__(result, _IMAGE_LOADER_ATTRIBUTE, image_loader)
        return result

    def _repr_html_(self) -> str:
        from pdrscan.reports.result_display import render_result_html

        return render_result_html(self)


_NON_COLUMN_FIELDS = ("is_referable", "field_box", "outlines")
RESULT_COLUMNS = tuple(
    column.name for column in fields(Result) if column.name not in _NON_COLUMN_FIELDS
)
