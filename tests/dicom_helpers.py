"""Reading and validating DICOM results."""

import shutil
import subprocess

import pytest

requires_dciodvfy = pytest.mark.skipif(
    not shutil.which("dciodvfy"), reason="dicom3tools is not installed"
)


def list_validation_errors(path):
    """Return the lines in which dciodvfy reports an error."""
    process = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    assert "ComprehensiveSR" in process.stderr or "Segmentation" in process.stderr
    return [line for line in process.stderr.splitlines() if "Error" in line]


def get_measurement_group(report):
    (group,) = report.content.get_image_measurement_groups()
    return group


def get_evaluations(report):
    evaluations = get_measurement_group(report).get_qualitative_evaluations()
    return {evaluation.name.value: evaluation.value.value for evaluation in evaluations}


def get_report_laterality(report):
    (site,) = get_measurement_group(report).finding_sites
    return site.laterality and site.laterality.meaning


def get_segment_laterality(segmentation):
    (region,) = segmentation.SegmentSequence[0].AnatomicRegionSequence
    return region.AnatomicRegionModifierSequence[0].CodeMeaning
