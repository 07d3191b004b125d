"""Inter-grader agreement: Cohen's kappa on the class, and Dice on the masks of both graders."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import combinations

import numpy as np

from pdrscan.core.annotations import Reading, ReadingMode
from pdrscan.core.arrays import BoolArray
from pdrscan.datasets.rasterization import rasterize_shapes
from pdrscan.evaluation import metrics
from pdrscan.evaluation.bootstrap import Estimate
from pdrscan.evaluation.intervals import estimate_bounded_metric
from pdrscan.evaluation.overlap import OverlapCounts

DICE_MASK_WIDTH = 1024
type ReadingPair = tuple[Reading, Reading]


class Blinding(StrEnum):
    """Whether both, one or neither of two graders read an image blind."""

    BLIND = "blind"
    MIXED = "mixed"
    ASSISTED = "assisted"


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """The agreement of two graders on the images that they read under one blinding.

    Attributes:
        kappa: None if both graders chose the same single class for every image.
        dice: Mean Dice by lesion; None if every pair of masks is empty.
    """

    graders: tuple[str, str]
    blinding: Blinding
    image_count: int
    kappa: Estimate | None
    dice: dict[str, Estimate | None]


def compute_agreements(histories: Iterable[Sequence[Reading]]) -> list[Agreement]:
    """Compute the agreement of each pair of graders, separately for each blinding.

    Adjudications are excluded, since they are not independent.

    Args:
        histories: For each image, all of its readings, oldest first.

    Returns:
        The agreements, ordered by the graders' names, blind first.
    """
    pairs_by_group: defaultdict[tuple[str, str, Blinding], list[ReadingPair]] = defaultdict(list)
    for history in histories:
        readings_by_grader = _select_independent_readings(history)
        for first_grader, second_grader in combinations(sorted(readings_by_grader), 2):
            first, second = readings_by_grader[first_grader], readings_by_grader[second_grader]
            for blinding, pair in _match_readings(first, second):
                pairs_by_group[first_grader, second_grader, blinding].append(pair)
    groups = sorted(pairs_by_group, key=lambda group: (*group[:2], list(Blinding).index(group[2])))
    return [_compute_agreement(pairs_by_group[group], blinding=group[2]) for group in groups]


def _select_independent_readings(history: Sequence[Reading]) -> dict[str, dict[Blinding, Reading]]:
    """Return each grader's latest blind and latest assisted reading that has a class.

    Once a grader has read an image in another mode, no later reading of it counts as blind.
    """
    readings_by_grader: defaultdict[str, dict[Blinding, Reading]] = defaultdict(dict)
    unblinded_graders = set()
    for reading in history:
        grader = reading.grader.casefold()
        if reading.mode != ReadingMode.BLIND:
            unblinded_graders.add(grader)
        if reading.mode == ReadingMode.ADJUDICATING:
            continue
        blinding = Blinding.ASSISTED if grader in unblinded_graders else Blinding.BLIND
        if reading.category:
            readings_by_grader[grader][blinding] = reading
        else:
            readings_by_grader[grader].pop(blinding, None)
    return readings_by_grader


def _match_readings(
    first: dict[Blinding, Reading], second: dict[Blinding, Reading]
) -> Iterator[tuple[Blinding, ReadingPair]]:
    """Pair two graders' readings of equal blinding, or of mixed blinding if there are none."""
    shared_blindings = first.keys() & second.keys()
    for blinding in shared_blindings:
        yield blinding, (first[blinding], second[blinding])
    if first and second and not shared_blindings:
        (first_reading,), (second_reading,) = first.values(), second.values()
        yield Blinding.MIXED, (first_reading, second_reading)


def _compute_agreement(pairs: list[ReadingPair], blinding: Blinding) -> Agreement:
    first_categories = np.array([first.category for first, _ in pairs])
    second_categories = np.array([second.category for _, second in pairs])
    compute_kappa = partial(metrics.compute_kappa, first_categories, second_categories)
    patient_ids = [_get_patient_id(pair) for pair in pairs]
    lesions = {lesion for first, second in pairs for lesion in first.masks.keys() & second.masks}
    return Agreement(
        graders=(pairs[0][0].grader, pairs[0][1].grader),
        blinding=blinding,
        image_count=len(pairs),
        kappa=estimate_bounded_metric(compute_kappa, patient_ids, minimum=-1),
        dice={lesion: _estimate_dice(pairs, lesion) for lesion in sorted(lesions)},
    )


def _estimate_dice(pairs: list[ReadingPair], lesion: str) -> Estimate | None:
    dice_scores, patient_ids = [], []
    for pair in pairs:
        is_annotated_by_both = all(lesion in reading.masks for reading in pair)
        if not is_annotated_by_both or not any(reading.masks[lesion] for reading in pair):
            continue
        first_mask, second_mask = (_rasterize_mask(reading, lesion) for reading in pair)
        dice = OverlapCounts.from_masks(first_mask, second_mask).dice
        if np.isfinite(dice):
            dice_scores.append(float(dice))
            patient_ids.append(_get_patient_id(pair))
    compute_mean_dice = partial(metrics.compute_mean, np.array(dice_scores))
    return estimate_bounded_metric(compute_mean_dice, patient_ids)


def _rasterize_mask(reading: Reading, lesion: str) -> BoolArray:
    scale = DICE_MASK_WIDTH / reading.width
    return rasterize_shapes(reading.masks[lesion], reading.width, reading.height, scale) > 0


def _get_patient_id(pair: ReadingPair) -> str:
    return pair[0].patient or pair[0].sha256
