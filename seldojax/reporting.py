"""This module has `write_report`, which writes the page of a model, a policy or an audit."""

import os
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from seldojax.errors import InputError
from seldojax.io.marked import claim, writing
from seldojax.policies.storage import load_model_or_policy
from seldojax.reports.audit_summary import Audit
from seldojax.reports.page.audit import page_of_audit
from seldojax.reports.page.markup import MARK
from seldojax.reports.page.policy import page_of_policy
from seldojax.reports.page.writing import page_of_model
from seldojax.reports.policy_schema import PolicyCertificate
from seldojax.reports.schema import Certificate

_KIND = "an earlier report"


@runtime_checkable
class _HasCertificate(Protocol):
    """A fitted or loaded model has this form, and so has a policy."""

    certificate: Certificate | PolicyCertificate


@runtime_checkable
class _HasModel(Protocol):
    """A fitted estimator has this form."""

    model_: object


def write_report(model: object, path: str | os.PathLike[str]) -> None:
    """Write a certificate or an audit as one HTML page, for a reader who is no statistician.

    Args:
        model: a fitted estimator that found a solution, a loaded model, a certified policy, the
            path of a model's or a policy's file, or the result of `audit`.
        path: the page's file. Only an earlier page is replaced.

    >>> import tempfile
    >>> from seldojax.estimators import SeldonianClassifier
    >>> x = [[-1], [1]] * 100
    >>> model = SeldonianClassifier("PR <= 0.8").fit(x, [0, 1] * 100)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = Path(folder, "report.html")
    ...     write_report(model, page)
    ...     "is at most 80%" in page.read_text("utf-8")
    True
    """
    page = _page_of(model)
    with writing(Path(path).expanduser(), MARK, _KIND) as temporary:
        temporary.write_text(page, encoding="utf-8")


def claim_report_path(path: Path) -> None:
    """Raise an error now if `write_report` would refuse this path, before any work is done."""
    claim(path.expanduser(), MARK, _KIND)


def _page_of(model: object) -> str:
    """Return the page of what `write_report` takes, or raise an error if that is not certified."""
    if isinstance(model, Audit):
        return page_of_audit(model.as_json())
    if isinstance(model, str | os.PathLike):
        model = load_model_or_policy(model)
    if isinstance(model, _HasModel):
        model = model.model_
        if model is None:
            raise InputError(
                "The fit ended in No Solution Found, so there is no certificate to write a page"
                " of. Print its summary_ to see why"
            )
    if isinstance(model, _HasCertificate):
        certificate = model.certificate
        if "score_name" in certificate:
            return page_of_model(cast(Certificate, certificate))
        if "reward_ranges" in certificate and certificate["passed"]:
            return page_of_policy(cast(PolicyCertificate, certificate))
    raise InputError(
        "A report needs a certified model of a table or a certified policy: a fitted estimator, the"
        " solution of improve, or the file of either"
    )
