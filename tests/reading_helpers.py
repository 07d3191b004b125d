"""Synthetic readings."""

from pdrscan.core.annotations import Reading


def make_reading(grader, category, **fields):
    defaults = {
        "mode": "assisted",
        "at": "2027-01-01T00:00:00+00:00",
        "key": "key",
        "path": "eye.png",
        "sha256": "0" * 64,
        "width": 64,
        "height": 64,
        "patient": "",
        "eye": "",
        "model_sha256": "0" * 64,
    }
    return Reading(grader=grader, category=category, **defaults | fields)
