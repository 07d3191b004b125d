"""False changes and registration on DeepDRiD: `python benchmarks/progression.py DATASET`.

DeepDRiD has two views of each eye from one visit, named like `deepdrid_102_l1.jpg`. Treated as two
visits, they show no true change. The test split is never read.
"""

import io
import random
import re
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

import pdrscan
from pdrscan.evaluation.intervals import estimate_proportion
from pdrscan.imaging.geometry import load_fundus_crop
from pdrscan.imaging.registration import (
    REGISTRATION_SIZE,
    extract_vessel_features,
    register_vessels,
)
from pdrscan.referrals.exams import ExamImage, group_into_exams
from pdrscan.referrals.progression import assess_change
from pdrscan.utils.tables import read_table

MAX_PATIENT_COUNT = 50  # per split
VIEW_NAME = re.compile(r"deepdrid_\d+_[lr]([12])")
EYES = ("left", "right")
VIEW_ORDERS = [("1", "2"), ("2", "1")]
COPY_ORDERS = [("1", "copy"), ("copy", "1")]
COPY_SCALE = 0.9
COPY_JPEG_QUALITY = 75
WORSENING_CHANGES = ("worse", "new_pdr")


def select_patients(directory, split):
    """Return {patient: {(eye, view): row}} for a seeded sample of patients with all four views."""
    rows_by_patient = defaultdict(dict)
    for row in read_table(directory / "labels.csv", "image"):
        if row["split"] == split and (match := VIEW_NAME.fullmatch(Path(row["image"]).stem)):
            rows_by_patient[row["patient"]][row["eye"], match[1]] = row
    patients = sorted(patient for patient, rows in rows_by_patient.items() if len(rows) == 4)
    sample = random.Random(0).sample(patients, min(MAX_PATIENT_COUNT, len(patients)))
    return {patient: rows_by_patient[patient] for patient in sample}


def encode_copy(path):
    image, buffer = Image.open(path), io.BytesIO()
    size = round(image.width * COPY_SCALE), round(image.height * COPY_SCALE)
    image.resize(size).save(buffer, "JPEG", quality=COPY_JPEG_QUALITY)
    return buffer.getvalue()


def measure_changes(sources, grades):
    """Yield (metric, patient, is_success). `sources` is keyed by (patient, eye, view)."""
    results = dict(zip(sources, pdrscan.screen(sources.values()), strict=True))

    def make_exam(patient, eyes, view):
        eye_results = (replace(results[patient, eye, view], eye=eye) for eye in eyes)
        return group_into_exams(patient, [ExamImage(result=result) for result in eye_results])[0]

    for patient in dict.fromkeys(patient for patient, _ in grades):
        for control, orders in (("two views", VIEW_ORDERS), ("re-saved copy", COPY_ORDERS)):
            for views in orders:
                change = assess_change(*(make_exam(patient, EYES, view) for view in views))
                yield f"{control}, exams: false change", patient, change in WORSENING_CHANGES
                yield f"{control}, exams: blank", patient, change is None
                for eye in EYES:
                    change = assess_change(*(make_exam(patient, [eye], view) for view in views))
                    is_false = change in WORSENING_CHANGES
                    yield f"{control}, eyes: false change", patient, is_false
                    if grades[patient, eye] in ("3", "4"):
                        yield f"{control}, eyes of grade 3 or 4: false change", patient, is_false

    # A rule that never reports a change would pass the controls, so pair eyes that do differ.
    for (first, eye), (second, second_eye) in product(grades, repeat=2):
        step = grades[first, eye], grades[second, second_eye]
        if eye == second_eye and step in (("0", "3"), ("2", "4"), ("3", "4")):
            change = assess_change(make_exam(first, [eye], "1"), make_exam(second, [eye], "1"))
            metric = f"other patient's eye, grade {step[0]} to {step[1]}: detected"
            yield metric, second, change in WORSENING_CHANGES


def measure_registration(sources, grades):
    """Yield (metric, patient, is_success)."""
    previous_features = {}
    for patient, eye in grades:
        first, second = (
            extract_vessel_features(
                load_fundus_crop(sources[patient, eye, view], REGISTRATION_SIZE).image
            )
            for view in "12"
        )
        yield "two views: registered", patient, register_vessels(first, second) is not None
        if eye in previous_features:
            is_registered = register_vessels(previous_features[eye], first) is not None
            yield "other patient's eye: registered", patient, is_registered
        previous_features[eye] = first


def main(directory):
    for split in ("val", "train"):
        sources, grades = {}, {}
        rows_by_patient = select_patients(directory, split)
        for patient, rows in rows_by_patient.items():
            for (eye, view), row in rows.items():
                sources[patient, eye, view] = directory / row["image"]
                grades[patient, eye] = row["grade"]
            for eye in EYES:
                sources[patient, eye, "copy"] = encode_copy(sources[patient, eye, "1"])
        observations = defaultdict(list)
        for measure in (measure_changes, measure_registration):
            for metric, patient, is_success in measure(sources, grades):
                observations[metric].append((is_success, patient))
        print(f"{split}: {len(rows_by_patient)} patients")
        for metric, pairs in sorted(observations.items()):
            successes, patients = map(np.array, zip(*pairs, strict=True))
            print(f"  {metric}: {successes.sum()}, {estimate_proportion(successes, patients)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
