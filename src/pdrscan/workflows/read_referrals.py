"""A run's referral list as Python objects."""

from dataclasses import replace

from pdrscan.referrals.outcomes import Referral
from pdrscan.referrals.referral_list import ReferralList
from pdrscan.reports.result_display import create_file_loader
from pdrscan.utils.filesystem import PathLike
from pdrscan.workflows.run_view import load_referral_list


def read_referrals(run: PathLike) -> list[Referral]:
    """Read a run's referral list, with the graders' current decisions.

    Args:
        run: The run directory.

    Returns:
        The rows of `referrals.csv`, in calling order.

    Raises:
        PdrscanError: `run` is not a run directory, or the run is unfinished.
    """
    referral_list = load_referral_list(run)
    # `Result.image` is relative to the directory in which the run was screened.
    images = [
        replace(image, result=image.result.with_image_loader(create_file_loader(image.path)))
        for image in referral_list.images
    ]
    return ReferralList(images, referral_list.patient_list).referrals
