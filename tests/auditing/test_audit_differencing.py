"""These tests try to work out the outcomes of a few people from the figures that are shown."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from applicants import TABLE, figures

from seldojax.reports.differencing import groups_to_show


def can_be_worked_out(shown, wanted):
    """Mark the rows of `wanted` that are linear combinations of the rows of `shown`."""
    shown = np.array(shown, float)
    wanted = np.array(wanted, float)
    return np.isclose(wanted @ np.linalg.pinv(shown, 1e-9) @ shown, wanted, atol=1e-7).all(axis=-1)


def exposed_sets(table, by, performance):
    """Count the sets of cells that have 1 to 10 rows of one kind, and whose figures follow."""
    shown = [group["name"] for group in performance["groups"] if not group["withheld"]]
    kinds = [table["good"], ~table["good"], table["hired"], ~table["hired"]]
    exposed = 0
    for kind in kinds:
        sizes = table[kind].groupby(by).size()
        names = [{f"{c}: {v}" for c, v in zip(by, cell, strict=True)} for cell in sizes.index]
        known = [[True] * len(sizes), *([name in cell for cell in names] for name in shown)]
        subsets = np.array(list(product([0, 1], repeat=len(sizes))))[1:]
        exposed += can_be_worked_out(known, subsets[subsets @ sizes < 11]).sum()
    return exposed


def staff(cells, by, seed):
    """Draw rows for cells that each give their groups, their rows and their share of positives."""
    rng = np.random.default_rng(seed)
    rows = [(*cell[:-2], rng.random() < cell[-1]) for cell in cells for _ in range(cell[-2])]
    table = pd.DataFrame(rows, columns=[*by, "good"])
    return table.assign(hired=rng.random(len(table)) < 0.5)


def test_a_site_less_one_of_its_jobs_does_not_give_the_other():
    by = ["site", "job"]
    cells = [("north", "baker", 400, 0.5), ("north", "cook", 60, 0.05)]
    cells += [("south", "clerk", 300, 0.5), ("south", "driver", 100, 0.5)]
    table = staff(cells, by, seed=0)
    assert 0 < table["good"][table["job"] == "cook"].sum() < 11
    performance = figures(table, prediction="hired", by=by, target="good", unit=False)[
        "performance"
    ]
    assert exposed_sets(table, by, performance) == 0
    withheld = [group["name"] for group in performance["groups"] if group["withheld"]]
    assert withheld == ["job: baker", "job: cook"]


@pytest.mark.parametrize("seed", range(30))
def test_no_set_of_cells_with_a_few_rows_of_one_kind_can_be_worked_out(seed):
    rng = np.random.default_rng(seed)
    by = ["a", "b", "c"]
    every_cell = np.array(list(product(range(2), range(3), range(3))))
    cells = [
        (*values, rng.integers(11, 120), rng.choice([0.03, 0.5, 0.5, 0.97]))
        for values in rng.choice(every_cell, rng.integers(5, 11), replace=False)
    ]
    table = staff(cells, by, seed)
    labelled = rng.random(len(table)) < rng.choice([0.5, 1])
    given = table.assign(good=table["good"].where(labelled))
    performance = figures(given, prediction="hired", by=by, target="good", unit=False)[
        "performance"
    ]
    assert exposed_sets(table[labelled], by, performance) == 0
    assert not all(group["withheld"] for group in performance["groups"])


def test_small_cells_alone_withhold_no_group():
    # Each race but the first has 11 rows, which are divided between the sexes.
    sex = np.concatenate([np.arange(200) % 2, np.arange(55) % 2])
    race = np.repeat(range(6), [200, 11, 11, 11, 11, 11])
    groups = {f"sex {value}": np.flatnonzero(sex == value) for value in range(2)}
    groups |= {f"race {value}": np.flatnonzero(race == value) for value in range(6)}
    assert groups_to_show(np.ones((1, 255)), groups) == set(groups)


def test_no_bin_is_a_group_but_for_a_few_rows():
    lowest = TABLE["score"].rank() <= 297
    table = TABLE.assign(band=np.where(lowest, "low", "other"), good=TABLE.index % 2)
    performance = figures(table, by="band", threshold=0.55, target="good")["performance"]
    assert not any(group["withheld"] for group in performance["groups"])
    assert [each["rows"] for each in performance["calibration"]] == [600] + [300] * 8
