"""An index of a run's reviewable images that tracks which of them changed."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field

from pdrscan.core.annotations import Reading
from pdrscan.core.errors import PdrscanError
from pdrscan.storage.run_entry import RunEntry
from pdrscan.workflows.run_view import RunSnapshot


class UnknownImageError(PdrscanError):
    """The run lists no reviewable image with the requested key or SHA-256."""


@dataclass(frozen=True, kw_only=True, slots=True)
class IndexedImage:
    entry: RunEntry
    history: tuple[Reading, ...]
    version: int  # of the index in which `entry` or `history` last changed


@dataclass(frozen=True, kw_only=True)
class WorklistIndex:
    """An immutable view of one snapshot, without the files that could not be decoded.

    Attributes:
        epoch: Changes when an image is removed or the server restarts. A client with a revision
            of another epoch needs the complete list.
        version: Increases with each snapshot.
        images: By key, most urgent first.
    """

    snapshot: RunSnapshot
    epoch: str
    version: int
    images: dict[str, IndexedImage] = field(repr=False)

    @classmethod
    def from_snapshot(cls, snapshot: RunSnapshot, previous: WorklistIndex | None) -> WorklistIndex:
        """Index `snapshot`, keeping the version of each image that `previous` has unchanged."""
        previous_images = previous.images if previous else {}
        version = previous.version + 1 if previous else 0
        images = {}
        for key, entry in snapshot.entries.items():
            if not entry.is_decoded:
                continue
            history = snapshot.readings.get(entry.sha256, ())
            image = previous_images.get(key)
            # Histories are append-only, so an equal length means equal content.
            if image is None or image.entry is not entry or len(image.history) != len(history):
                image = IndexedImage(entry=entry, history=tuple(history), version=version)
            images[key] = image
        if previous and previous_images.keys() <= images.keys():
            epoch = previous.epoch
        else:
            epoch = secrets.token_hex(8)
        return cls(snapshot=snapshot, epoch=epoch, version=version, images=images)

    @property
    def revision(self) -> str:
        return f"{self.epoch}:{self.version}"

    def list_changed_images(self, since_revision: str) -> list[IndexedImage] | None:
        """Return the images changed after `since_revision`, or None if that is of another epoch."""
        epoch, _, version_text = since_revision.partition(":")
        if epoch != self.epoch or not version_text.isdecimal():
            return None
        since_version = int(version_text)
        return [image for image in self.images.values() if image.version > since_version]

    def get_image(self, key: str) -> IndexedImage:
        """Return the image with `key`, or raise `UnknownImageError`."""
        if key not in self.images:
            raise UnknownImageError("This image is no longer in the run")
        return self.images[key]

    def find_images_by_content(self, sha256: str) -> list[IndexedImage]:
        return [image for image in self.images.values() if image.entry.sha256 == sha256]

    def get_exams(self, image: IndexedImage) -> list[list[IndexedImage]]:
        """Return the images of the exam that contains `image`, then those of the previous exam."""
        patient, date = image.entry.result.patient, image.entry.result.date
        if not patient:
            return [[image]]
        images_by_date = defaultdict(list)
        for other in self.images.values():
            if other.entry.result.patient == patient:
                images_by_date[other.entry.result.date].append(other)
        earlier_dates = sorted(
            other_date for other_date in images_by_date if "" < other_date < date
        )
        return [images_by_date[exam_date] for exam_date in (date, *earlier_dates[-1:])]
