"""Summaries of tables of trials that the tests write themselves."""

import numpy as np
import pandas as pd
import pytest

import seldojax as sj


@pytest.mark.filterwarnings("error")
def test_joined_trials_of_many_constraints_are_summarised_with_no_warning():
    columns = {"method": "default", "m": 100, "found": np.ones(4, bool), "loss": np.arange(4.0)}
    for number in range(1, 151):
        columns[f"g_{number}"] = np.arange(4.0) - number % 4
        columns[f"failed_{number}"] = columns[f"g_{number}"] > 0
    trials = pd.DataFrame(columns, copy=False)
    for table in (trials, pd.concat([trials, trials])):
        summary = sj.summarise(table)
        assert summary["trials"].item() == len(table)
        assert summary[["failure_rate_149", "failure_rate_150"]].values.tolist() == [[0.5, 0.25]]
