"""Coded concepts of the DICOM results."""

from pydicom.sr.coding import Code

from pdrscan.core.labels import Laterality

PRIVATE_SCHEME = "99PDRSCAN"

ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
DEVICE = Code("121007", "DCM", "Device")
FINDING_CONTEXT = Code("408729009", "SCT", "Finding context")
FUNDUS_PHOTOGRAPHY = Code("20067007", "SCT", "Ocular fundus photography")
NO_UNITS = Code("1", "UCUM", "no units")
PDR = Code("59276001", "SCT", "Proliferative diabetic retinopathy")
PERCENT = Code("%", "UCUM", "percent")
RETINA = Code("5665001", "SCT", "Retina")
SUSPECTED = Code("415684004", "SCT", "Suspected")
LATERALITIES = {
    Laterality.LEFT: Code("7771000", "SCT", "Left"),
    Laterality.RIGHT: Code("24028007", "SCT", "Right"),
}

# The code values are the columns and cell values of `results.csv`.
PRIVATE_CODE_MEANINGS = {
    "p_pdr": "Probability of proliferative diabetic retinopathy",
    "p_referable": "Probability of referable diabetic retinopathy",
    "p_no_nv": "Probability of no new vessels",
    "p_past_nv": "Probability of past new vessels",
    "p_ambiguous": "Probability of an ambiguous lesion",
    "p_active_nv": "Probability of active new vessels",
    "nv_area": "Area of new vessels in the field of view",
    "reason": "Reason",
    "flag": "Screening result",
    "urgent": "Urgent",
    "review": "Needs review",
    "error": "Image not read",
    "ungradable": "Ungradable",
    "no_pdr_found": "No proliferative diabetic retinopathy found",
    "category": "Most probable category",
    "no_nv": "No new vessels",
    "past_nv": "Past new vessels",
    "ambiguous": "Ambiguous lesion",
    "active_nv": "Active new vessels",
    "gradable": "Image is gradable",
    "is_referable": "Referable diabetic retinopathy suspected",
    "yes": "Yes",
    "no": "No",
    "nv_site": "Site of new vessels",
    "disc": "At the disc",
    "elsewhere": "Away from the disc",
    "both": "At the disc and elsewhere",
    "grade": "Estimated ICDR grade",
    "0": "No apparent retinopathy",
    "1": "Mild non-proliferative diabetic retinopathy",
    "2": "Moderate non-proliferative diabetic retinopathy",
    "3": "Severe non-proliferative diabetic retinopathy",
    "4": "Proliferative diabetic retinopathy",
}


def get_private_code(value: str) -> Code:
    """Return the code `value` of `PRIVATE_SCHEME`, with its meaning."""
    return Code(value, PRIVATE_SCHEME, PRIVATE_CODE_MEANINGS.get(value, value))
