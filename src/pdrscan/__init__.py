"""Find proliferative diabetic retinopathy in fundus photographs, and show the new vessels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdrscan.core.annotations import Decision as Decision
    from pdrscan.core.errors import ModelError as ModelError
    from pdrscan.core.errors import PdrscanError as PdrscanError
    from pdrscan.core.result import Flag as Flag
    from pdrscan.core.result import Result as Result
    from pdrscan.model.runtime import Model as Model
    from pdrscan.referrals.exams import Exam as Exam
    from pdrscan.referrals.exams import ExamImage as ExamImage
    from pdrscan.referrals.outcomes import Outcome as Outcome
    from pdrscan.referrals.outcomes import Referral as Referral
    from pdrscan.referrals.progression import Change as Change
    from pdrscan.workflows.calibrate import calibrate as calibrate
    from pdrscan.workflows.evaluate import evaluate as evaluate
    from pdrscan.workflows.export import export_run as export_run
    from pdrscan.workflows.read_referrals import read_referrals as read_referrals
    from pdrscan.workflows.screen import screen as screen
    from pdrscan.workflows.screen_run import RunSummary as RunSummary
    from pdrscan.workflows.screen_run import screen_to_folder as screen_to_folder
    from pdrscan.workflows.study import study as study
    from pdrscan.workflows.train import train as train

__version__ = "0.2.0"

# Imported on first use, so that `pdrscan --help` starts fast and screening needs no PyTorch.
_LAZY_EXPORTS = {
    "Change": "referrals.progression",
    "Decision": "core.annotations",
    "Exam": "referrals.exams",
    "ExamImage": "referrals.exams",
    "Flag": "core.result",
    "Model": "model.runtime",
    "ModelError": "core.errors",
    "Outcome": "referrals.outcomes",
    "PdrscanError": "core.errors",
    "Referral": "referrals.outcomes",
    "Result": "core.result",
    "RunSummary": "workflows.screen_run",
    "calibrate": "workflows.calibrate",
    "evaluate": "workflows.evaluate",
    "export_run": "workflows.export",
    "read_referrals": "workflows.read_referrals",
    "screen": "workflows.screen",
    "screen_to_folder": "workflows.screen_run",
    "study": "workflows.study",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'pdrscan' has no attribute '{name}'")
    return getattr(import_module(f"pdrscan.{_LAZY_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*_LAZY_EXPORTS, "__version__"]
