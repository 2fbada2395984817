"""Confidence bounds on a mean, and on linear combinations of means."""

from seldojax.bounds.betting import Betting
from seldojax.bounds.bound import Bound, checked_upper
from seldojax.bounds.clopper_pearson import ClopperPearson
from seldojax.bounds.concentration import EmpiricalBernstein, Hoeffding
from seldojax.bounds.defaults import default_bound
from seldojax.bounds.joint import linear_test, linear_test_is_exact
from seldojax.bounds.sample import Sample, Support
from seldojax.bounds.student import SkewCorrectedT, StudentT
from seldojax.numerics.moments import Moments

__all__ = [
    "Betting",
    "Bound",
    "ClopperPearson",
    "EmpiricalBernstein",
    "Hoeffding",
    "Moments",
    "Sample",
    "SkewCorrectedT",
    "StudentT",
    "Support",
    "checked_upper",
    "default_bound",
    "linear_test",
    "linear_test_is_exact",
]
