"""Why the paper's FCN marks nothing: train it with one setting changed at a time.

Usage: python benchmarks/paper_segmenter.py DATASET WORK_DIRECTORY EPOCHS EXPERIMENT...

Reads the training and validation splits only. A repeated command resumes from its checkpoint.
"""

import logging
import sys
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import average_precision_score

from pdrscan.core.labels import Lesion, Split
from pdrscan.datasets.dataset import open_dataset
from pdrscan.datasets.masks import LESION_VALUE
from pdrscan.evaluation.segmentation import compute_segmentation_metrics, evaluate_segmentation
from pdrscan.model.preprocessing import preprocess_image
from pdrscan.training.context import create_training_context
from pdrscan.training.data.cache import cache_crops
from pdrscan.training.data.patch_dataset import build_segmentation_targets
from pdrscan.training.recipe import load_recipe, override_recipe, scale_recipe
from pdrscan.training.tasks.segmentation import SegmentationTask, predict_map_logits
from pdrscan.training.trainer import train_network
from pdrscan.utils.hashing import compute_key
from pdrscan.utils.progress import disable_progress

TRAINING_IMAGE_COUNT = 644  # as in the paper
PATCHES = {"googlenet_width": 0.25, "size": 192, "draws_per_photograph": 4}
UNIFORM, OVERSAMPLED = {"centred_on": {"nv": 0}}, {"centred_on": {"nv": 0.6}}
# Name: frame size, preprocessing, and changes to the `paper` recipe's segmenter.
EXPERIMENTS = {
    "overfit": (128, "plain", {"batch_size": 10, "draws_per_photograph": 50}),
    "neither": (512, "plain", PATCHES | UNIFORM),
    "oversampling": (512, "plain", PATCHES | OVERSAMPLED),
    "both": (512, "plain", PATCHES | OVERSAMPLED | {"dice_loss": True}),
    "evened": (512, "evened", PATCHES | UNIFORM),
    "all": (512, "evened", PATCHES | OVERSAMPLED | {"dice_loss": True}),
}


class MeasuredTask(SegmentationTask):
    """Logs the Dice at probability 0.5, and the threshold-free pixel average precision."""

    def validate(self, network, device):
        results, targets, scores = [], [], []
        for crop in self.val:
            logits = predict_map_logits(network, crop, self.recipe, device)
            probabilities = logits[0, 0].sigmoid().numpy()
            mask = np.broadcast_to(crop.load_mask(Lesion.NV), probabilities.shape)
            peak = float(probabilities.max())
            results.append(
                evaluate_segmentation(crop.sample.patient, probabilities > 0.5, mask, peak)
            )
            targets.append(mask[::4, ::4] == LESION_VALUE)
            scores.append(probabilities[::4, ::4])
        print(self.name, compute_segmentation_metrics(results), flush=True)
        return {
            "score": 0.0,
            "average precision": average_precision_score(np.ravel(targets), np.ravel(scores)),
            "NV fraction": float(np.mean(targets)),
            "peak": float(np.max(scores)),
        }


class OverfitTask(MeasuredTask):
    """Trains on its validation images, without augmentation."""

    def get_sample(self, index, rng):
        crop = self.val[index % len(self.val)]
        image = preprocess_image(crop.load_image(), crop.load_fov_mask(), "plain")
        masks = {Lesion.NV: crop.load_mask(Lesion.NV)}
        return image, *build_segmentation_targets(masks, [Lesion.NV], len(image)), np.zeros(0)


def select_samples(dataset, split, recipe):
    """Return the images with definite NV and those of grade 1 or above without, in hash order."""
    samples = [
        sample
        for sample in sorted(dataset.get_split(split), key=lambda sample: compute_key(sample.image))
        if recipe.includes_sample(sample)
        and not sample.is_wide_field
        and dataset.is_annotated(sample, Lesion.NV)
    ]
    mask_paths = {sample: dataset.find_mask_path(sample, Lesion.NV) for sample in samples}
    positives = [
        sample
        for sample, path in mask_paths.items()
        if path and LESION_VALUE in cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    ]
    negatives = [sample for sample, path in mask_paths.items() if sample.grade > "0" and not path]
    return positives, negatives


def run_experiment(name, dataset, epochs, context):
    size, preprocessing, changes = EXPERIMENTS[name]
    recipe = scale_recipe(load_recipe("paper"), epochs, size)
    recipe = override_recipe(recipe, {"preprocessing": preprocessing, "segmenter": changes})
    positives, negatives = select_samples(dataset, Split.TRAIN, recipe)
    if name == "overfit":
        task_class, train, val = OverfitTask, positives[:10], positives[:10]
    else:
        task_class, train = MeasuredTask, (positives + negatives)[:TRAINING_IMAGE_COUNT]
        val_positives, val_negatives = select_samples(dataset, Split.VAL, recipe)
        val = val_positives + val_negatives[: len(val_positives)]
    train, val = (cache_crops(dataset, samples, recipe, context) for samples in (train, val))
    positive_count = sum(Lesion.NV in crop.present_lesions for crop in train)
    print(f"{name}: {len(train)} training images, {positive_count} with NV; {len(val)} scored")
    task = task_class(name, train, val, [Lesion.NV], recipe, None)
    train_network(task, recipe.segmenter, recipe.seed, context.directory / name, context)


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(asctime)s %(message)s")
    logging.getLogger("pdrscan").setLevel(logging.INFO)
    dataset_path, work_directory, epochs, *names = sys.argv[1:]
    with create_training_context(Path(work_directory), 1, 1, disable_progress) as context:
        for name in names:
            run_experiment(name, open_dataset(Path(dataset_path)), int(epochs), context)
