"""A result as a DICOM Structured Report (SR) of template TID 1500."""

from highdicom import sr
from pydicom import Dataset, uid

from pdrscan.core.labels import CATEGORIES, PDR_CATEGORIES, format_yes_no
from pdrscan.core.result import Flag, Result
from pdrscan.reports.dicom import codes
from pdrscan.reports.dicom.codes import get_private_code
from pdrscan.reports.dicom.source_image import SourceImage

MEASUREMENT_UNITS = {
    "p_pdr": codes.NO_UNITS,
    "p_referable": codes.NO_UNITS,
    **{f"p_{category}": codes.NO_UNITS for category in CATEGORIES},
    "nv_area": codes.PERCENT,
}
UNASSESSED_FLAGS = (Flag.UNGRADABLE, Flag.ERROR)  # a low score would be read as a negative result


def build_structured_report(source: SourceImage, result: Result) -> Dataset:
    """Return a report with one measurement group (TID 1501) that holds `result`."""
    reference = source.create_reference()
    arguments = source.get_instance_arguments("sr")
    tracking_uid = uid.generate_uid(entropy_srcs=[arguments["sop_instance_uid"]])
    laterality = codes.LATERALITIES[source.eye] if source.eye else None
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(tracking_uid, "pdrscan result"),
        finding_type=codes.PDR if _is_pdr_suspected(result) else None,
        finding_sites=[sr.FindingSite(codes.RETINA, laterality)],
        measurements=_list_measurements(result),
        qualitative_evaluations=_list_evaluations(result),
        source_images=[
            sr.SourceImageForMeasurementGroup(reference.SOPClassUID, reference.SOPInstanceUID)
        ],
    )
    reason = sr.TextContentItem(get_private_code("reason"), result.reason, "CONTAINS")
    group[0].ContentSequence.append(reason)
    device_uid = uid.generate_uid(entropy_srcs=[source.model_hash])
    observer = sr.ObserverContext(
        sr.CodedConcept.from_code(codes.DEVICE),
        sr.DeviceObserverIdentifyingAttributes(device_uid, "pdrscan"),
    )
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=observer), codes.FUNDUS_PHOTOGRAPHY, [group]
    )
    report = sr.ComprehensiveSR([reference], content, is_complete=True, **arguments)
    source.restore_attributes(report)
    return report


def _is_pdr_suspected(result: Result) -> bool:
    return result.flag == Flag.URGENT or (
        result.flag == Flag.REVIEW and result.category in PDR_CATEGORIES
    )


def _list_measurements(result: Result) -> list[sr.Measurement]:
    if result.flag in UNASSESSED_FLAGS:
        return []
    return [
        sr.Measurement(get_private_code(name), value, unit)
        for name, unit in MEASUREMENT_UNITS.items()
        if (value := getattr(result, name)) is not None
    ]


def _list_evaluations(result: Result) -> list[sr.QualitativeEvaluation]:
    values = {"flag": result.flag.value, "gradable": result.gradable}
    if result.flag not in UNASSESSED_FLAGS:
        values |= {
            "category": result.category,
            "nv_site": result.nv_site,
            "grade": "" if result.grade is None else str(result.grade),
            "is_referable": format_yes_no(result.is_referable),
        }
    evaluations = [
        sr.QualitativeEvaluation(get_private_code(name), get_private_code(value))
        for name, value in values.items()
        if value
    ]
    if _is_pdr_suspected(result):
        evaluations.append(sr.QualitativeEvaluation(codes.FINDING_CONTEXT, codes.SUSPECTED))
    return evaluations
