"""Joined blocks hold every trial once, in few files."""

import numpy as np

from seldojax.experiments.blocks import Block, joined_as_they_come, pieces


def block_of(trials):
    numbers = np.reshape(trials, (1, 1, 1, -1))
    return Block(
        trials, numbers, numbers[..., None], numbers[..., None], numbers, numbers[..., None]
    )


def test_a_long_sweep_is_stored_in_few_files_and_holds_little_back():
    spans = [range(0, 50_001), range(60_000, 100_000)]
    stored = []
    for block in joined_as_they_come(map(block_of, pieces(spans, 16))):
        assert block.status.ravel().tolist() == list(block.trials)
        assert len(block.trials) <= 16 + sum(map(len, stored)) / 30
        stored.append(block.trials)
    assert [trial for trials in stored for trial in trials] == [*spans[0], *spans[1]]
    assert len(stored) < 250
