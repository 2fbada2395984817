"""This module holds the table and the calls that the tests of audits share."""

import numpy as np
import pandas as pd
from scipy import stats

import seldojax as sj


def applicants(rows=3000, seed=0):
    """Draw applicants whose scores are calibrated, and are lower for women."""
    rng = np.random.default_rng(seed)
    sex = rng.choice(["F", "M"], rows)
    race = rng.choice(["a", "b", "c"], rows, p=[0.6, 0.3, 0.1])
    score = stats.norm.cdf(rng.normal(size=rows) - 0.6 * (sex == "F"))
    table = pd.DataFrame({"sex": sex, "race": race, "score": score})
    table["hired"] = np.where(score >= 0.5, "hire", "reject")
    table["good"] = np.where(rng.random(rows) < score, "yes", "no")
    return table


TABLE = applicants()


def figures(table=TABLE, **options):
    defaults = {"prediction": "score", "by": ["sex", "race"]}
    return sj.audit(table, **defaults | options).as_json()


def column(table, key):
    return [group[key] for group in table["groups"]]
