import pytest

from pdrscan.model.spec import Thresholds
from pdrscan.screening.postprocessing import Findings
from pdrscan.screening.quality import QualityAssessment
from pdrscan.screening.triage import choose_flag

GOOD, POOR = QualityAssessment(), QualityAssessment("hazy")
OUT_OF_RANGE = QualityAssessment("wide", is_supported=False)
BLOOD = "preretinal_haemorrhage"


def triage(p_past_nv, p_ambiguous, p_active_nv, lesions, quality):
    probabilities = {"past_nv": p_past_nv, "ambiguous": p_ambiguous, "active_nv": p_active_nv}
    findings = Findings(dict.fromkeys(lesions))
    return choose_flag(probabilities, findings, quality, Thresholds(pdr=0.1, active_nv=0.3))


@pytest.mark.parametrize(
    ("p_past_nv", "p_ambiguous", "p_active_nv", "lesions", "quality", "expected_flag"),
    [
        (0.0, 0.0, 0.9, ["nv"], OUT_OF_RANGE, "ungradable"),
        (0.0, 0.0, 0.01, [], POOR, "ungradable"),
        (0.0, 0.0, 0.01, ["nv"], POOR, "ungradable"),
        (0.1, 0.0, 0.1, [BLOOD], POOR, "ungradable"),
        (0.1, 0.0, 0.1, ["nv"], POOR, "urgent"),
        (0.0, 0.0, 0.9, [], POOR, "urgent"),
        (0.9, 0.0, 0.01, ["laser", "nv"], GOOD, "urgent"),
        (0.9, 0.0, 0.01, ["laser", BLOOD], GOOD, "urgent"),
        (0.9, 0.0, 0.01, [], GOOD, "urgent"),
        (0.9, 0.0, 0.01, ["laser"], GOOD, "review"),
        (0.15, 0.0, 0.01, [], GOOD, "review"),
        (0.0, 0.0, 0.01, ["nv"], GOOD, "review"),
        (0.0, 0.0, 0.01, [BLOOD], GOOD, "review"),
        (0.0, 0.6, 0.01, [], GOOD, "review"),
        (0.0, 0.0, 0.01, [], GOOD, "no_pdr_found"),
    ],
)
def test_choose_flag(p_past_nv, p_ambiguous, p_active_nv, lesions, quality, expected_flag):
    flag, _ = triage(p_past_nv, p_ambiguous, p_active_nv, lesions, quality)
    assert flag == expected_flag


def test_cleared_reason_names_no_lesion():
    assert triage(0.0, 0.0, 0.01, ["fibrous", "laser"], GOOD) == ("no_pdr_found", "No PDR found.")
