"""Conditions under which an evaluation's metrics are optimistic or incomplete."""

from collections.abc import Sequence

from pdrscan.evaluation.scoring import EvaluatedSample
from pdrscan.evaluation.selection import SampleSelector
from pdrscan.model.spec import ModelSpec


def collect_warnings(
    evaluated: Sequence[EvaluatedSample], selector: SampleSelector, spec: ModelSpec
) -> list[str]:
    """Return the `cautions` of `evaluation.json`, which the report shows to clinicians."""
    samples = [item.sample for item in evaluated]
    total = f"of these {len(samples)} photographs"
    warnings = []
    seen_count = sum(map(selector.is_seen, samples))
    if seen_count:
        warnings.append(
            f"The model was trained or tuned on {seen_count} {total}, so the figures flatter it."
        )
    if count := len(samples) - len(selector.exclude_seen_patients(samples)) - seen_count:
        warnings.append(
            f"For {count} {total}, the model was trained or tuned on another photograph of the "
            "same patient, so the figures flatter it."
        )
    if "threshold" in spec.training.get("calibrated_on", {}):
        warnings.append(
            "This model's pdr threshold was chosen by hand. If it was read from an evaluation of "
            "these photographs, confirm it on others."
        )
    if unreadable := [item for item in evaluated if item.p_pdr is None]:
        first = unreadable[0]
        warnings.append(
            f"{len(unreadable)} {total} could not be read, and have no verdict. "
            f"The first is {first.sample.image}. {first.result.reason}"
        )
    if count := len(samples) - len(selector.exclude_duplicates(samples)):
        warnings.append(f"{count} {total} are exact copies of others, and count again.")
    if count := sum(sample.label_by in ("model", "both") for sample in samples):
        warnings.append(
            f"{count} {total} are wholly or partly model-labelled (label_by is model or both). "
            "See the data set's notes for who drew its masks."
        )
    if count := sum(bool(sample.accepted_lesions) for sample in samples):
        warnings.append(
            f"{count} {total} have a mask that a grader accepted from the model unchanged. "
            "Those masks are left out of the outline figures."
        )
    if count := sum(sample.has_pdr is None and not sample.is_wide_field for sample in samples):
        warnings.append(
            f"{count} {total} have no PDR label, so they count in neither sensitivity nor "
            "specificity."
        )
    if count := sum(not sample.has_patient_id for sample in samples):
        warnings.append(
            f"{count} {total} have no patient in the table, so each counts as a different person. "
            "If some share a patient, the intervals are too narrow."
        )
    return warnings
