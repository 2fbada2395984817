"""This module has the estimates of a constraint whose rows are mostly judged by a proxy.

A *proxy* is a cheap verdict on every row, such as a language model's. A random few rows also have
the true label. Each measure is taken on those *labelled* rows, and gets some helpers: measures of
the proxy's verdicts, and of how they differ from the truth. `safety.proxy_measures` makes the
helpers, and `safety.proxy_bounds` bounds the true means with them. This is prediction-powered
inference (Angelopoulos et al., Science 382, 2023).
"""

from typing import NamedTuple

from jaxtyping import Float

from seldojax.constraints.derivation import Cases, Means
from seldojax.data.arrays import AnyArray, namespace

# This column of the data marks the labelled rows. The null character keeps it apart from a user's.
LABELLED = "\0labelled"


class JudgedRate(NamedTuple):
    """A `JudgedRate` has two levels, and rows that the true label does not select.

    Attributes:
        slot: the position of the rate itself, on the labelled rows.
        low, high: its levels.
        everywhere: the position of the share of all its rows that the proxy puts at the high level.
        labelled: the position of the same share among the labelled rows.
        wrong: the position of the share of the labelled rows on which the proxy is wrong.
    """

    slot: int
    low: float
    high: float
    everywhere: int
    labelled: int
    wrong: int

    @property
    def helpers(self) -> tuple[int, ...]:
        """Return the positions of the measures that were added for this one."""
        return self.everywhere, self.labelled, self.wrong

    def estimate(self, means: Means) -> Float[AnyArray, ""]:
        """Return the rate, with the labelled rows reweighted to the proxy's share in all rows."""
        xp = namespace(means)
        span = self.high - self.low
        true_share = (means[self.slot] - self.low) / span
        judged_share = means[self.labelled]
        both_high = (true_share + judged_share - means[self.wrong]) / 2
        variance = judged_share * (1 - judged_share)
        # This is the slope of the truth on the verdict. If the verdicts are all alike, it is 0.
        slope = (both_high - true_share * judged_share) / xp.where(variance > 0, variance, xp.inf)
        return means[self.slot] + span * slope * (means[self.everywhere] - judged_share)


class JudgedRatio(NamedTuple):
    """A `JudgedRatio` is a rate whose rows the true label selects, as recall's are.

    Attributes:
        slot, low, high: as in `JudgedRate`.
        highs, lows: the shares of all the rows that are selected and at each level.
    """

    slot: int
    low: float
    high: float
    highs: JudgedRate
    lows: JudgedRate

    @property
    def helpers(self) -> tuple[int, ...]:
        """Return the positions of the measures that were added for this one."""
        return self.highs.slot, *self.highs.helpers, self.lows.slot, *self.lows.helpers

    def estimate(self, means: Means) -> Float[AnyArray, ""]:
        """Return the rate that follows from the estimates of its two shares."""
        return self.of_shares(self.highs.estimate(means), self.lows.estimate(means))

    def of_shares(self, highs: AnyArray, lows: AnyArray) -> AnyArray:
        """Return the rate for two shares. It rises with the first, and falls with the other."""
        return self.low + (self.high - self.low) * highs / (highs + lows)


class JudgedMean(NamedTuple):
    """A `JudgedMean` has more than two levels, and rows that the true label does not select.

    Attributes:
        slot: the position of the mean itself, on the labelled rows.
        everywhere: the position of the mean of the proxy's values on all its rows.
        error: the position of the mean of the true value less the proxy's, on the labelled rows.
    """

    slot: int
    everywhere: int
    error: int

    @property
    def helpers(self) -> tuple[int, ...]:
        """Return the positions of the measures that were added for this one."""
        return self.everywhere, self.error

    def estimate(self, means: Means) -> Float[AnyArray, ""]:
        """Return the proxy's mean, corrected by its mean error."""
        return means[self.everywhere] + means[self.error]


Judged = JudgedRate | JudgedRatio | JudgedMean


class Proxy(NamedTuple):
    """A `Proxy` is the `Derivation` of a constraint with some `judged` measures."""

    judged: tuple[Judged, ...]

    def cases(self, means: Means) -> Cases:
        """Return the one case, in which each judged measure has its estimate."""
        xp = namespace(means)
        estimates = {each.slot: each.estimate(means) for each in self.judged}
        unknowns = [estimates.get(slot, means[slot]) for slot in range(len(means))]
        return xp.stack(unknowns)[:, None]

    def boxes(self, lower: Means, upper: Means) -> tuple[Cases, Cases]:
        """Return the limits as they are, since a judged measure's own are on its true mean."""
        return lower[:, None], upper[:, None]
