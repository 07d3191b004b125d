"""The result of `pdrscan.evaluate`."""

from dataclasses import asdict, dataclass
from typing import Any

from pdrscan.evaluation.operating_points import OperatingPoint
from pdrscan.evaluation.summary import Summary

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The content of `evaluation.json`.

    Attributes:
        dataset: The path of the data set, or `in-memory table`.
        split: The split that was scored.
        selection: A sentence that says how many rows were scored, and which.
        unreadable_count: Selected rows whose image could not be read.
        model_sha256: The hash of the model's `model.json`.
        thresholds: The model's thresholds, by name.
        cautions: Conditions under which the metrics are optimistic or incomplete.
        prevalence: The given prevalence, or else that of the scored images, if they have labels.
        is_prevalence_given: Whether the caller gave `prevalence`.
        operating_points: The threshold table.
        groups: The metrics of `all`, and of each `COLUMN=VALUE`.
    """

    dataset: str
    split: str
    selection: str
    unreadable_count: int
    model_sha256: str
    thresholds: dict[str, float]
    cautions: list[str]
    prevalence: float | None
    is_prevalence_given: bool
    operating_points: list[OperatingPoint]
    groups: dict[str, Summary]

    def as_dict(self) -> dict[str, Any]:
        """Return the document that is stored as `evaluation.json`."""
        document: dict[str, Any] = {"format_version": FORMAT_VERSION} | asdict(self)
        for group in document["groups"].values():
            if not group["referable"]:
                del group["referable"]
        return document
