"""Labelled images whose scores a test chooses, so that no test depends on the shipped weights."""

import numpy as np
from helpers import save_image, write_csv
from PIL import Image

from pdrscan.imaging.sample_image import load_sample_image
from pdrscan.model.directory import save_model
from pdrscan.model.prediction import build_prediction
from pdrscan.model.runtime import Model
from pdrscan.model.spec import DEFAULT_MODEL_DIRECTORY, Calibration, Head, Thresholds, read_spec

IMAGE_SIZE = 420
CERTAIN_LOGIT = 20.0


class ScriptedSite:
    """A label table, its images, and a model that recognizes each image by its width.

    The model's thresholds are 0.5 and its calibration is the identity.
    """

    def __init__(self, root, monkeypatch):
        self.root = root
        self.table_path = root / "labels.csv"
        self.rows = []
        self._scores_by_width = {}
        self._pixels = np.asarray(Image.fromarray(load_sample_image()).resize((IMAGE_SIZE,) * 2))
        monkeypatch.setattr(Model, "predict", lambda model, crop: self._predict(model, crop))
        monkeypatch.setattr(
            Model, "predict_each_stage", lambda model, crop: (None, self._predict(model, crop))
        )

    def create_pixels(self, p_pdr, predicted_grade=0, is_gradable=True):
        padding = len(self._scores_by_width)
        self._scores_by_width[IMAGE_SIZE + padding] = p_pdr, predicted_grade, is_gradable
        return np.pad(self._pixels, ((0, 0), (0, padding), (0, 0)))

    def add_image(self, p_pdr, *, predicted_grade=0, is_gradable=True, **cells):
        name = f"images/scan{len(self.rows)}.jpg"
        save_image(self.create_pixels(p_pdr, predicted_grade, is_gradable), self.root / name)
        self.add_row(image=name, **cells)
        return self.root / name

    def add_row(self, **cells):
        self.rows.append(cells)
        blank_row = {column: "" for row in self.rows for column in row}
        write_csv(self.table_path, [blank_row | row for row in self.rows])

    def create_model(self, seen_paths=()):
        settings = {
            "calibration": Calibration(),
            "referable_calibration": Calibration(),
            "thresholds": Thresholds(),
            "fusions": {},
        }
        directory = self.root.with_name("scripted_model")
        save_model(
            directory,
            read_spec(DEFAULT_MODEL_DIRECTORY).model_copy(update=settings),
            source_directory=DEFAULT_MODEL_DIRECTORY,
            image_paths=seen_paths,
        )
        return directory

    def _predict(self, model, crop):
        p_pdr, predicted_grade, is_gradable = self._scores_by_width[crop.geometry.width]
        chosen_classes = {
            Head.GRADE: str(predicted_grade),
            Head.GRADABLE: "yes" if is_gradable else "no",
            Head.IMAGE_TYPE: "standard",
        }
        logits = {
            head: [CERTAIN_LOGIT * (name == chosen_classes.get(head)) for name in classes]
            for head, classes in model.spec.heads.items()
        }
        logits[Head.CATEGORY] = np.log([1 - p_pdr, p_pdr / 2, 1e-12, p_pdr / 2])
        return build_prediction(np.concatenate(list(logits.values())), {}, {}, model.spec)
