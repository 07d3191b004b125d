"""All crops, masks and labels of a training run, held in the memory of one device."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.utils import data

from pdrscan.core.labels import GRADES, Category, ImageType, Lesion
from pdrscan.datasets.dataset import Dataset
from pdrscan.model.spec import Head
from pdrscan.training.data.class_targets import Heads, build_class_targets
from pdrscan.training.distillation.crop_records import MASK_STRIDE, CropRecord, render_crop
from pdrscan.utils.executors import count_usable_cores
from pdrscan.utils.progress import ProgressReporter


@dataclass(frozen=True, kw_only=True)
class CropStore:
    records: list[CropRecord]
    heads: Heads
    lesions: tuple[str, ...]
    crops: Tensor  # uint8 (n, 4, size, size): RGB and the field-of-view mask
    masks: Tensor  # uint8 (n, lesions, size / 4, size / 4)
    is_annotated: Tensor  # bool (n, lesions)
    candidate_classes: Tensor  # bool (n, logits of all heads)

    @property
    def nv_index(self) -> int:
        return self.lesions.index(Lesion.NV)

    def get_active_nv_classes(self) -> list[bool]:
        """Return the `candidate_classes` row of a standard image with active new vessels."""
        sample = replace(
            self.records[0].sample,
            has_pdr=True,
            category=Category.ACTIVE_NV,
            grade=GRADES[-1],
            is_gradable=None,
        )
        return build_class_targets(sample, self.heads, ImageType.STANDARD)

    def set_class(self, candidate_row: Tensor, head: Head, class_name: str) -> None:
        """Make `class_name` the only candidate of `head` in one row of `candidate_classes`."""
        parts = candidate_row.split([len(names) for names in self.heads.values()])
        part = parts[list(self.heads).index(head)]
        part.fill_(False)[self.heads[head].index(class_name)].fill_(True)


class _CropRenderer(data.Dataset[tuple[object, ...]]):
    def __init__(
        self,
        records: Sequence[CropRecord],
        dataset: Dataset,
        lesions: tuple[str, ...],
        size: int,
        seed: int,
    ):
        self.records, self.seed = records, seed
        self.arguments = dataset, lesions, size

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[object, ...]:
        return render_crop(self.records[index], *self.arguments, seed=(self.seed, index))


def load_crop_store(
    records: Sequence[CropRecord],
    dataset: Dataset,
    *,
    heads: Heads,
    lesions: tuple[str, ...],
    size: int,
    seed: int,
    device: torch.device,
    progress: ProgressReporter,
) -> CropStore:
    """Render `records` at `size` pixels into the memory of `device`: 2.7 MB each at 768."""
    mask_size = size // MASK_STRIDE
    crops = torch.empty(len(records), 4, size, size, dtype=torch.uint8, device=device)
    masks = crops.new_empty(len(records), len(lesions), mask_size, mask_size)
    # Any other start method would run the caller's script again in each worker.
    worker_count = (
        count_usable_cores() - 1 if device.type != "cpu" and sys.platform == "linux" else 0
    )
    loader = data.DataLoader(
        _CropRenderer(records, dataset, lesions, size, seed),
        batch_size=None,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
    )
    rendered = []
    for index, item in enumerate(progress(loader, "Preparing crops", len(records))):
        record, crops[index], masks[index] = item
        rendered.append(record)
    is_annotated = [[name in r.annotated_lesions for name in lesions] for r in rendered]
    candidates = [build_class_targets(r.sample, heads, r.image_type) for r in rendered]
    return CropStore(
        records=rendered,
        heads=heads,
        lesions=lesions,
        crops=crops,
        masks=masks,
        is_annotated=torch.tensor(is_annotated, device=device),
        candidate_classes=torch.tensor(candidates, device=device),
    )
