"""This module finds the steps from which `improve` may learn, and deals them into folds."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from seldojax.data.split import Split, Units
from seldojax.policies.episodes import places_of
from seldojax.policies.logs import Logs

# Models are fitted without each of this many folds. It is a judgement between accuracy and time.
FOLDS = 3


class CandidateEpisodes(NamedTuple):
    """`CandidateEpisodes` says where a split's candidate episodes are, in the split's order.

    Attributes:
        positions: their positions among the logs' episodes.
        length: each one's number of steps.
        places: the positions of their steps among the logs' steps.
        people: each step's unit or, if there are no units, its episode.
        folds: each step's fold. A fold has all of a person's steps or none.
    """

    positions: Int[np.ndarray, " episodes"]
    length: Int[np.ndarray, " episodes"]
    places: Int[np.ndarray, " steps"]
    people: Int[np.ndarray, " steps"]
    folds: Int[np.ndarray, " steps"]

    @classmethod
    def of(cls, logs: Logs, split: Split[np.ndarray], units: Units | None) -> Self:
        """Return the candidate episodes of this split, with the people dealt into folds in turn."""
        positions = split.candidate
        length = logs.length[positions]
        people = positions if units is None else units[positions]
        # The episodes are in random order, so the order of the people's first episodes is too.
        folds = pd.factorize(people)[0] % FOLDS
        places = places_of(logs.first[positions], length)
        return cls(positions, length, places, np.repeat(people, length), np.repeat(folds, length))
