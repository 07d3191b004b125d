import pytest
import torch

from pdrscan.training.losses import compute_evidence_loss, compute_partial_label_loss


@pytest.mark.parametrize(("label_noise", "expected_gradient"), [(0.0, -1), (0.1, 0)])
def test_label_noise_ignores_implausible_label(label_noise, expected_gradient):
    logits = torch.tensor([[10.0, 0.0]], requires_grad=True)
    is_candidate = torch.tensor([[False, True]])
    compute_partial_label_loss(logits, is_candidate, torch.tensor([label_noise])).backward()
    assert logits.grad[0, 1] == pytest.approx(expected_gradient, abs=0.01)


def test_evidence_loss_trains_peaks_of_labelled_maps():
    logits = torch.arange(8.0).view(1, 2, 2, 2).requires_grad_()
    compute_evidence_loss(logits, torch.tensor([[0, torch.nan]]), 1).backward()
    assert logits.grad.flatten().nonzero().tolist() == [[3]]
