"""The lesion masks as a DICOM Segmentation (SEG)."""

from collections.abc import Sequence

import highdicom
import numpy as np
from highdicom import seg, sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from pdrscan.core.labels import get_lesion_display_name
from pdrscan.reports.dicom import codes
from pdrscan.reports.dicom.source_image import SourceImage
from pdrscan.screening.pipeline import InferenceOutputs


def build_segmentation(
    source: SourceImage, inference: InferenceOutputs, lesions: Sequence[str]
) -> Dataset:
    """Return a binary segmentation of the decoded image's size, with one segment per lesion."""
    geometry = inference.crop.geometry
    planes = np.zeros((1, geometry.height, geometry.width, len(lesions)), bool)
    for lesion, mask in inference.findings.masks.items():
        planes[0, :, :, lesions.index(lesion)] = geometry.warp_mask_to_image(mask)

    reference = source.create_reference()
    reference.update(source.get_lossy_compression())
    reference.Rows, reference.Columns = geometry.height, geometry.width
    segmentation = seg.Segmentation(
        [reference],
        planes,
        "BINARY",
        [_describe_segment(source, number, lesion) for number, lesion in enumerate(lesions, 1)],
        omit_empty_frames=False,
        **source.get_instance_arguments("seg"),
    )
    segmentation.setdefault("PatientOrientation", "")
    if source.eye:
        segmentation.ImageLaterality = source.eye[0].upper()
    source.restore_attributes(segmentation)
    return segmentation


def _describe_segment(source: SourceImage, number: int, lesion: str) -> seg.SegmentDescription:
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "pdrscan", codes.ARTIFICIAL_INTELLIGENCE, source.model_hash[:16]
    )
    description = seg.SegmentDescription(
        segment_number=number,
        segment_label=lesion,
        segmented_property_category=codes.ABNORMAL_STRUCTURE,
        segmented_property_type=Code(lesion, codes.PRIVATE_SCHEME, get_lesion_display_name(lesion)),
        algorithm_type="AUTOMATIC",
        algorithm_identification=algorithm,
        anatomic_regions=[codes.RETINA],
    )
    if source.eye:
        laterality = sr.CodedConcept.from_code(codes.LATERALITIES[source.eye])
        description.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [laterality]
    return description
