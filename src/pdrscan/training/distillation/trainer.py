"""Fine-tuning the teacher, and distilling it into the networks of a model directory."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pdrscan.core.labels import EVIDENCE_MAPS, IS_PDR, Category, ImageType, Lesion
from pdrscan.evaluation.metrics import compute_auc
from pdrscan.training.distillation.crop_store import CropStore
from pdrscan.training.distillation.loop import run_training_steps
from pdrscan.training.distillation.losses import (
    compute_missing_disc_loss,
    compute_student_loss,
    compute_teacher_loss,
)
from pdrscan.training.distillation.sampler import BatchSampler
from pdrscan.training.distillation.student import Student, StudentOutputs
from pdrscan.training.distillation.tensor_ops import preprocess_batch
from pdrscan.training.networks.classifier import Classifier
from pdrscan.training.networks.segmenter import Segmenter
from pdrscan.training.networks.teacher import Teacher, TeacherOutputs
from pdrscan.training.recipe import DistillationSettings, Recipe
from pdrscan.utils.progress import ProgressReporter

LAYER_DECAY = 0.88  # of the teacher's learning rate, per transformer block from the top
TEACHER_HEAD_LR_FACTOR = 8.0
MAIN_LESION_WEIGHT, LESION_WEIGHT, HELPER_WEIGHT = 3.0, 1.0, 0.4
VALIDATION_BATCH_SIZE = 32


class Distiller:
    """Trains on one device. Checkpoints in `work_directory` let a killed run resume."""

    def __init__(
        self,
        store: CropStore,
        recipe: Recipe,
        settings: DistillationSettings,
        work_directory: Path,
        progress: ProgressReporter,
    ):
        self.store, self.recipe, self.settings = store, recipe, settings
        self.work_directory, self.progress = work_directory, progress
        self.device = store.crops.device
        self.is_cuda = self.device.type == "cuda"
        self.map_size = recipe.frame_size // recipe.segmenter.stride
        self.sampler = BatchSampler(store, self.map_size)
        self.head_sizes = {head: len(names) for head, names in store.heads.items()}
        self.segmenter_outputs = (*store.lesions, *EVIDENCE_MAPS)
        lesion_maps = (name for name in recipe.classifier.maps if name in store.lesions)
        self.classifier_maps = (*lesion_maps, *EVIDENCE_MAPS)
        weights = [
            LESION_WEIGHT if name in recipe.segmenter.lesions else HELPER_WEIGHT
            for name in store.lesions
        ]
        weights[store.nv_index] = MAIN_LESION_WEIGHT
        self.lesion_weights = torch.tensor(weights, device=self.device)
        self.is_pdr_category = torch.tensor(IS_PDR, device=self.device).float()
        self._preprocess = torch.compile(preprocess_batch, dynamic=False, disable=not self.is_cuda)
        torch.backends.cudnn.benchmark = True

    @cached_property
    def teacher(self) -> Teacher:
        settings = self.settings
        torch.manual_seed(self.recipe.seed)
        teacher = Teacher(
            settings.teacher_network,
            pretrained=settings.pretrained,
            size=settings.teacher_size,
            map_count=len(self.store.lesions),
            map_size=self.map_size,
            logit_count=sum(self.head_sizes.values()),
        ).to(self.device)
        if self.is_cuda:
            for block in teacher.encoder.blocks:
                block.compile(dynamic=False)
        return teacher

    @cached_property
    def student(self) -> Student:
        recipe, logit_count = self.recipe, sum(self.head_sizes.values())
        prescreener_stage = recipe.classifier.model_copy(
            update={"network": self.settings.prescreener_network}
        )
        feature_count = self.teacher.feature_count
        torch.manual_seed(recipe.seed)
        student = Student(
            Segmenter(recipe.segmenter, len(self.segmenter_outputs)),
            Classifier(recipe.classifier, len(self.classifier_maps), logit_count),
            Classifier(prescreener_stage, 0, logit_count),
            [self.segmenter_outputs.index(name) for name in self.classifier_maps],
            feature_count,
        )
        student.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.is_cuda:
            student.compile(dynamic=False)
        return student

    def train_teacher(self) -> None:
        settings, block_count = self.settings, len(self.teacher.encoder.blocks)

        def compute_loss(rng: np.random.Generator) -> Tensor:
            batch = self.sampler.sample_batch(settings.teacher_batch_size, rng)
            outputs = self.run_teacher(batch.images, batch.fov_masks)
            self.sampler.update_hardness(batch, self._compute_p_pdr(outputs.logits))
            return compute_teacher_loss(outputs, batch, self.head_sizes, self.lesion_weights)

        def get_learning_rate(parameter_name: str) -> float:
            match parameter_name.split("."):
                case ["encoder", "blocks", index, *_]:
                    factor = LAYER_DECAY ** (block_count - 1 - int(index))
                case ["encoder", "norm", _]:
                    factor = 1.0
                case ["encoder", *_]:
                    factor = LAYER_DECAY**block_count
                case _:
                    factor = TEACHER_HEAD_LR_FACTOR
            return settings.teacher_learning_rate * factor

        run_training_steps(
            "Teacher",
            self.teacher,
            compute_loss,
            get_learning_rate=get_learning_rate,
            validate=lambda: self._validate(self.run_teacher),
            step_count=settings.teacher_steps,
            seed=self.recipe.seed,
            checkpoint_path=self.work_directory / "teacher.pt",
            progress=self.progress,
        )

    def train_student(self) -> None:
        settings = self.settings
        self.teacher.eval()

        def compute_loss(rng: np.random.Generator) -> Tensor:
            batch = self.sampler.sample_batch(settings.student_batch_size, rng)
            # The teacher reads the image before compression, so the student learns to ignore it.
            with torch.no_grad():
                targets = self.run_teacher(batch.clean_images, batch.fov_masks)
            outputs = self.run_student(batch.images, batch.fov_masks)
            self.sampler.update_hardness(batch, self._compute_p_pdr(outputs.logits))
            loss = compute_student_loss(
                outputs, targets, batch, self.head_sizes, self.lesion_weights
            )
            if Lesion.DISC not in self.store.lesions:
                return loss
            disc_logits = targets.map_logits[:, self.store.lesions.index(Lesion.DISC)]
            return loss + compute_missing_disc_loss(
                outputs.prescreener_logits, disc_logits, self.head_sizes
            )

        run_training_steps(
            "Student",
            self.student,
            compute_loss,
            get_learning_rate=lambda _: settings.student_learning_rate,
            validate=lambda: self._validate(self.run_student),
            step_count=settings.student_steps,
            seed=self.recipe.seed + 1,
            checkpoint_path=self.work_directory / "student.pt",
            progress=self.progress,
        )

    def run_teacher(self, images: Tensor, fov_masks: Tensor) -> TeacherOutputs:
        inputs = self._preprocess(images, fov_masks, self.teacher.size)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.is_cuda):
            outputs: TeacherOutputs = self.teacher(inputs)
        return outputs

    def run_student(self, images: Tensor, fov_masks: Tensor) -> StudentOutputs:
        sizes = self.recipe.frame_size, self.recipe.classifier.size
        inputs = [self._preprocess(images, fov_masks, size) for size in sizes]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.is_cuda):
            outputs: StudentOutputs = self.student(*inputs)
        return outputs

    def _compute_p_pdr(self, logits: Tensor) -> Tensor:
        return logits.detach()[:, : len(Category)].softmax(1) @ self.is_pdr_category

    def _validate(self, run: Callable[[Tensor, Tensor], TeacherOutputs | StudentOutputs]) -> str:
        """Return the PDR AUC of each source in the validation split."""
        samples = {
            index: record.sample
            for index, record in enumerate(self.store.records)
            if not record.is_training
            and record.sample.has_pdr is not None
            and record.image_type == ImageType.STANDARD
        }
        scores = []
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            for indices in torch.tensor(list(samples)).long().split(VALIDATION_BATCH_SIZE):
                images, fov_masks = self.store.crops[indices].float().split([3, 1], 1)
                scores += self._compute_p_pdr(run(images, fov_masks / 255).logits).tolist()
        has_pdr = np.array([sample.has_pdr for sample in samples.values()], bool)
        sources = np.array([sample.source or "all" for sample in samples.values()])
        aucs = {
            source: compute_auc(has_pdr, np.array(scores), 1.0 * (sources == source)[None])[0]
            for source in sorted(set(sources))
        }
        return "PDR AUC " + ", ".join(f"{source} {auc:.3f}" for source, auc in aucs.items())
