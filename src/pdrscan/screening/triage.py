"""The flag of a decoded image, and its reason in plain words. docs/flags.md has the table."""

from collections.abc import Mapping

from pdrscan.core.labels import Category, Lesion, get_lesion_display_name
from pdrscan.core.result import Flag
from pdrscan.model.prediction import compute_pdr_probability
from pdrscan.model.spec import Thresholds
from pdrscan.screening.postprocessing import Findings
from pdrscan.screening.quality import QualityAssessment

LIKELY_PROBABILITY = 0.5
SITE_DESCRIPTIONS = {
    "disc": " at the disc",
    "elsewhere": " away from the disc",
    "both": " at the disc and elsewhere",
}


def choose_flag(
    class_probabilities: Mapping[str, float],
    findings: Findings,
    quality: QualityAssessment,
    thresholds: Thresholds,
) -> tuple[Flag, str]:
    """Return the flag and its reason. Only the reasons of `urgent` and `review` name lesions."""
    if not quality.is_supported:
        return Flag.UNGRADABLE, _format_sentence(quality.defect)
    p_pdr = compute_pdr_probability(class_probabilities)
    is_suspected = p_pdr >= thresholds.pdr
    is_likely = is_suspected and p_pdr >= LIKELY_PROBABILITY
    has_nv = Lesion.NV in findings.masks
    has_blood = Lesion.PRERETINAL_HAEMORRHAGE in findings.masks
    has_laser = Lesion.LASER in findings.masks
    is_active = has_nv or class_probabilities[Category.ACTIVE_NV] >= thresholds.active_nv
    is_ambiguous = class_probabilities[Category.AMBIGUOUS] >= thresholds.ambiguous
    # In a poor image, a moderate score comes from the defect, and shadows resemble blood.
    if quality.defect and not is_likely and not (is_suspected and has_nv):
        return Flag.UNGRADABLE, _format_sentence(f"PDR cannot be ruled out: {quality.defect}")
    if is_suspected and is_active:
        flag, verdict = Flag.URGENT, "active new vessels suspected"
    elif is_suspected and has_blood:
        flag, verdict = Flag.URGENT, "preretinal or vitreous bleeding suspected"
    elif is_likely and not has_laser:
        flag, verdict = Flag.URGENT, "PDR suspected, with no sign of treatment"
    elif is_suspected:
        flag, verdict = Flag.REVIEW, "treated PDR suspected" if has_laser else "PDR is possible"
    elif has_nv or has_blood or is_ambiguous:
        flag, verdict = Flag.REVIEW, "PDR is unlikely, but a lesion resembles it"
    else:
        return Flag.NO_PDR_FOUND, _format_sentence("no PDR found")
    sentences = [verdict]
    if findings.masks:
        sentences.append(f"outlined: {_describe_lesions(findings)}")
    if quality.defect:
        sentences.append(f"poor photograph: {quality.defect}")
    return flag, " ".join(map(_format_sentence, sentences))


def _describe_lesions(findings: Findings) -> str:
    sites: dict[str, str] = {Lesion.NV: SITE_DESCRIPTIONS.get(findings.nv_site, "")}
    return ", ".join(get_lesion_display_name(name) + sites.get(name, "") for name in findings.masks)


def _format_sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
