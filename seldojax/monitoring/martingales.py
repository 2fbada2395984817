"""This module holds the test supermartingales on which a monitor's promise rests.

They are the empirical Bernstein supermartingales of Waudby-Smith and Ramdas (Estimating Means of
Bounded Random Variables by Betting, 2024), extended to several groups. In that paper's terms, a
supermartingale is the capital of a gambler who bets against a hypothesis. The capital starts at 1
and is not expected to grow while the hypothesis is true, so a large capital is evidence against it.

The hypotheses
    A constraint holds if all of its inequalities do. An inequality has the form

        Σ_t c_t μ_t + b ≤ 0,

    where each term t is a measure, and μ_t is the mean of that measure in its group of rows. Each
    inequality has two sides of bets: that it is broken, and that it holds. The second side is the
    first with the signs of c and b reversed, so the text below describes only the first.

The assumptions, and the code that provides them
    1. The rows are independent. `memory/` counts each unit once, and refuses repeated rows.
    2. Their order does not depend on their values. `counting.py` shuffles every batch.
    3. No row is in two terms of one inequality. `measures.py` divides the rows at random between
       terms whose groups may overlap.
    4. Each value lies in its measure's range, which `measures.py` checks. Where a range lacks the
       end that a bet needs, `_guessed_reach` stands in for it and the promise is approximate.
    5. Whether a row counts does not depend on its values. If labels are late, `cohorts.py` admits
       whole days of decisions, in the order of their dates. `missing_labels.py` extends the proof
       to labels that never come.

Blocks (`play`, `_settle`)
    The rows are cut into stretches of 16, 17, 18, ... rows. An inequality's block ends with the
    first stretch by which each of its terms has a row. Condition on the group of every row. Then
    the blocks and their counts n_t are fixed, and the values are independent with means μ_t.

One bet (`_log_payoffs`)
    Let c_t > 0, or else negate that term's values. From the earlier blocks and this block's counts,
    choose a stake λ ≥ 0 and centres m_t. The reach r_t is the distance from m_t down to the end of
    the range. Let a_t = λ c_t / n_t, and keep u_t = a_t r_t below 1. If the block has the values
    v_ti, with means v_t, it multiplies the capital by

        exp(λ (Σ_t c_t v_t + b) - Σ_t ψ_t Σ_i (v_ti - m_t)²),   ψ_t = (-log(1 - u_t) - u_t) / r_t².

    For x = v - m ≥ -r, exp(a x - ψ x²) ≤ 1 + a x, whose mean is at most exp(a (μ - m)). The rows
    are independent, so the factor's mean is at most exp(λ (Σ_t c_t μ_t + b)). That is at most 1
    while the inequality holds, even if the means change from block to block.

Mixing and restarts (`Bets.start`, `_reserve`, `_settle`)
    Each side divides a capital of 1 among ten sizes of stake. Part of it is held in reserve and
    paid in at the end of each stretch, on a fixed schedule, so that a late change meets bets that
    have not yet lost their capital. Capital above a ceiling is given up. The capital plus the
    reserve is thus a nonnegative supermartingale that starts at 1. By Ville's inequality, it ever
    reaches 1 / p with chance at most p.

Verdicts (`log_thresholds`, `ConstraintEvidence`)
    Any of a constraint's J inequalities can break it, so each raises the alarm at J / delta, and
    the union bound keeps the chance of a false alarm within delta. "Holds" needs the bets that it
    holds to stand at 1 / delta for all J inequalities at present. If one and the same inequality is
    broken throughout, its bet ever gets there with chance at most delta.

Within the limits that their comments give, the constants below affect only how soon a verdict
comes, except for those of `_guessed_reach`. In the shapes of arrays, J counts the inequalities of
all the constraints, T their terms and K the sizes of stake. A leading axis of length 2 is the side,
unless a docstring says otherwise.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from seldojax.bounds.student import LEAST_ROWS
from seldojax.monitoring.tallies import Tally

# The first side bets that an inequality is broken, and the second that it holds.
_SIGNS = np.array([1.0, -1.0])[:, None, None]

# Each size of stake is the best one if the limit is missed by this many standard deviations of one
# row. With steps of a factor 2, some stake is within a factor √2 of the best for any such effect.
_EFFECT_SIZES = 2.0 ** -np.arange(10)
# These shares of the capital go to the sizes of stake, and must add up to 1. They are a judgement:
# a larger share shows that effect sooner, and 1/4 and 1/8 of a standard deviation are favoured.
_CAPITAL_SHARES = np.array([6, 13, 24, 24, 14, 8, 4, 3, 2, 2]) / 100

# This caps u, and must be below 1, where ψ is infinite. It is a judgement: a higher cap allows
# larger stakes on rare events, at a higher penalty.
_MOST_AT_RISK = 0.75
# Below this u, rounding spoils -log(1 - u) - u. Raising u to it only raises ψ, which is safe.
_LEAST_AT_RISK = 1e-4
# The stakes are chosen from about this many of each term's latest values. It is a judgement: fewer
# follow a change sooner, and more estimate the variance better.
_REMEMBERED_VALUES = 4096
# The first stretch has this many rows. It is a judgement: short stretches allow an early verdict,
# and long ones take less time to compute. A stored state depends on it, so it must not change.
_FIRST_STRETCH = 16

# These two set the schedule of `_reserve`, which starts at a quarter and is halved by 10,000 rows.
# Both are judgements: a larger reserve finds a late change sooner, and an early one later. A stored
# state has paid in by this schedule, so they must not change.
_RESERVED_SHARE = 0.25
_RESERVE_ROWS = 100
# Capital beyond 1,000 times its threshold is given up. It is a judgement: a lower ceiling withdraws
# "holds" sooner after a change for the worse, but also more often by chance.
_LOG_CEILING = math.log(1000)

# These two give the reach of values with no range. They were chosen by simulation, on the skewed
# distributions of benchmarks/monitor.py.
_GUESSED_DEVIATIONS = 4
_DEVIATIONS_PER_SQUARED_SKEWNESS = 2


class Inequalities(NamedTuple):
    """`Inequalities` are the hypotheses `sum(slopes * means[terms]) + offset <= 0`.

    Attributes:
        terms: the number of each term's measure. No row of data is in two terms of one inequality.
        slopes: the coefficients c. An inequality with fewer than T terms is padded with zeros.
        offsets: the constants b.
        ends: the least and then the greatest value that each term can take. They may be infinite.
        log_thresholds: the logarithm of the capital that each side needs for a verdict.
        allowances: the most by which each b may be off, if `baselines.py` estimated a part of it.
            Each side bets as if b were off by that much in the direction that is worse for the bet.
    """

    terms: Int[np.ndarray, "J T"]
    slopes: Float[np.ndarray, "J T"]
    offsets: Float[np.ndarray, " J"]
    ends: Float[np.ndarray, "2 J T"]
    log_thresholds: Float[np.ndarray, "2 J"]
    allowances: Float[np.ndarray, " J"] | float = 0.0


def log_thresholds(
    deltas: Float[np.ndarray, " constraints"], owners: Bool[np.ndarray, "constraints J"]
) -> Float[np.ndarray, "2 J"]:
    """Return log(J / delta) and log(1 / delta) for each inequality, with its constraint's J.

    `owners` marks the inequalities of each constraint.
    """
    to_show_broken = owners.sum(axis=1) / deltas
    to_show_holding = 1 / deltas
    return np.log(np.stack([to_show_broken, to_show_holding]) @ owners)


class ConstraintEvidence(NamedTuple):
    """`ConstraintEvidence` says how near the bets on one constraint are to each verdict.

    Attributes:
        log_broken: the largest log(capital / threshold) of the bets that an inequality is broken.
        log_holds: the smallest log(capital / threshold) of the bets that an inequality holds.
        broken_at: the number of rows at which `log_broken` first reached 0, or None if it has not.
    """

    log_broken: float
    log_holds: float
    broken_at: int | None

    def verdict(self, has_estimate: bool) -> str:
        """Return "broken", "holds" or "unproven". A constraint with no estimate never holds."""
        if self.broken_at is not None:
            return "broken"
        if self.log_holds >= 0 and has_estimate:
            return "holds"
        return "unproven"


class Bets(NamedTuple):
    """`Bets` hold the state of all the supermartingales, which is all that they keep of the rows.

    Attributes:
        rows: the number of rows so far.
        log_capital: the logarithm of each bet's capital, without the reserve.
        past: the tally of each term in the recent complete blocks, with shape (J, T).
        pending: the same in the block that is not yet complete.
        alarms: the number of rows at which each inequality was shown broken, or 0 if it was not.
    """

    rows: int
    log_capital: Float[np.ndarray, "2 J K"]
    past: Tally
    pending: Tally
    alarms: Int[np.ndarray, " J"]

    @classmethod
    def start(cls, inequalities: Inequalities) -> "Bets":
        """Return the bets before any row. Each side's capital and reserve add up to 1."""
        count = len(inequalities.terms)
        log_capital = np.log((1 - _reserve(0)) * _CAPITAL_SHARES)
        no_values = Tally.empty(*inequalities.terms.shape)
        return cls(
            rows=0,
            log_capital=np.tile(log_capital, (len(_SIGNS), count, 1)),
            past=no_values,
            pending=no_values,
            alarms=np.zeros(count, int),
        )

    def log_evidence(self, inequalities: Inequalities) -> Float[np.ndarray, "2 J"]:
        """Return log(capital / threshold), with the capital summed over the sizes of stake."""
        return np.logaddexp.reduce(self.log_capital, axis=-1) - inequalities.log_thresholds

    def evidence_by_constraint(
        self, inequalities: Inequalities, owners: Bool[np.ndarray, "constraints J"]
    ) -> list[ConstraintEvidence]:
        """Return the evidence about each constraint, whose inequalities `owners` marks."""
        log_broken, log_holds = self.log_evidence(inequalities)
        return [
            ConstraintEvidence(
                log_broken=float(log_broken[owned].max()),
                log_holds=float(log_holds[owned].min()),
                broken_at=min(self.alarms[owned & (self.alarms > 0)].tolist(), default=None),
            )
            for owned in owners
        ]


def play(
    inequalities: Inequalities,
    bets: Bets,
    values: Float[np.ndarray, "measures rows"],
    selected: Bool[np.ndarray, "measures rows"],
) -> Bets:
    """Return the bets after further rows, which must be in random order.

    `values` has each measure's value in each row, and `selected` marks the rows that it may use.
    """
    while values.shape[1]:
        start, stop = _stretch_around(bets.rows)
        taken = min(stop - bets.rows, values.shape[1])
        of_measures = Tally.of(values[:, :taken], selected[:, :taken])
        of_terms = Tally(*(moment[inequalities.terms] for moment in of_measures))
        bets = bets._replace(rows=bets.rows + taken, pending=bets.pending.merged(of_terms))
        if bets.rows == stop:
            bets = _settle(inequalities, bets, paid_in=_reserve(start) - _reserve(stop))
        values = values[:, taken:]
        selected = selected[:, taken:]
    return bets


def _stretch_around(row: int) -> tuple[int, int]:
    """Return the start and the stop of the stretch that holds this row, counting from 0.

    Blocks end only where stretches do, so the sizes of the batches have no bearing on the bets. If
    the lengths were 1, 2, 3, ..., the stretch of length L would start at L (L - 1) / 2. The code
    inverts that, after adding the rows of the stretches that are shorter than the first one.
    """
    skipped = _FIRST_STRETCH * (_FIRST_STRETCH - 1) // 2
    length = (math.isqrt(8 * (row + skipped) + 1) + 1) // 2
    start = length * (length - 1) // 2 - skipped
    return start, start + length


def _reserve(rows: int) -> float:
    """Return the capital that is still in reserve, which is 0.25 log(100) / log(100 + rows)."""
    return _RESERVED_SHARE * math.log(_RESERVE_ROWS) / math.log(_RESERVE_ROWS + rows)


def _settle(inequalities: Inequalities, bets: Bets, paid_in: float) -> Bets:
    """End a stretch: pay in from the reserve, pay out the complete blocks, and raise alarms."""
    is_padding = inequalities.slopes == 0
    complete = ((bets.pending.counts > 0) | is_padding).all(axis=1, keepdims=True)

    log_capital = np.logaddexp(bets.log_capital, np.log(paid_in * _CAPITAL_SHARES))
    log_capital += np.where(complete, _log_payoffs(inequalities, bets.past, bets.pending), 0)
    log_evidence = bets._replace(log_capital=log_capital).log_evidence(inequalities)
    above_ceiling = np.maximum(log_evidence - _LOG_CEILING, 0)
    log_broken, _ = log_evidence
    is_new_alarm = (bets.alarms == 0) & (log_broken >= 0)

    weight = _REMEMBERED_VALUES / np.maximum(bets.past.counts, _REMEMBERED_VALUES)
    past_with_block = bets.past.faded(weight).merged(bets.pending)
    return Bets(
        rows=bets.rows,
        log_capital=log_capital - above_ceiling[..., None],
        past=Tally(*np.where(complete, past_with_block, bets.past)),
        pending=Tally(*np.where(complete, 0, bets.pending)),
        alarms=np.where(is_new_alarm, bets.rows, bets.alarms),
    )


class _TermEstimates(NamedTuple):
    """`_TermEstimates` describe each term's values, as far as the earlier blocks show them.

    Attributes:
        centres: the estimates m of the means.
        variances: the estimates s² of one value's variance.
        reaches: the distances r from the centre to the end of the range at which a side loses.
        usable: marks the inequalities that have enough earlier values to bet on.
    """

    centres: Float[np.ndarray, "J T"]
    variances: Float[np.ndarray, "J T"]
    reaches: Float[np.ndarray, "2 J T"]
    usable: Bool[np.ndarray, " J"]


# An infinite range or a variance of 0 gives NaN or infinity. `_stakes` sets such a stake to 0.
@np.errstate(all="ignore")
def _log_payoffs(
    inequalities: Inequalities, past: Tally, block: Tally
) -> Float[np.ndarray, "2 J K"]:
    """Return the logarithm of the factor by which a block multiplies each bet's capital.

    It is λ (Σ_t c_t v_t + b) - Σ_t ψ_t Σ_i (v_ti - m_t)². The proof needs λ, m and ψ to be chosen
    without the block's values, so only the last four lines read more of it than its counts.
    """
    estimates = _estimate_terms(inequalities, past)
    counts = np.maximum(block.counts, 1)
    row_weights = abs(inequalities.slopes) / counts
    stakes = _stakes(inequalities, estimates, counts, row_weights)

    # These are a, u and ψ, each with shape (2, J, K, T). Since r = u / a, 1 / r² is a² / u².
    row_stakes = stakes[..., None] * row_weights[:, None]
    at_risk = np.maximum(row_stakes * estimates.reaches[:, :, None], _LEAST_AT_RISK)
    penalties = row_stakes**2 * (-np.log1p(-at_risk) - at_risk) / at_risk**2

    squares = block.squares + block.counts * (block.means - estimates.centres) ** 2
    excess = (inequalities.slopes * block.means).sum(axis=1) + inequalities.offsets
    gains = _SIGNS * excess[:, None] - np.reshape(inequalities.allowances, (-1, 1))
    return stakes * gains - (penalties * squares[:, None]).sum(axis=-1)


def _estimate_terms(inequalities: Inequalities, past: Tally) -> _TermEstimates:
    """Estimate each term's mean, variance and reach from the earlier blocks.

    A term with a range gets one imaginary value, in the middle of the range and with the largest
    variance that the range allows. That gives a first estimate, and keeps the variance above 0.
    """
    low, high = inequalities.ends
    has_range = np.isfinite(high - low)
    shrunk_means = (past.counts * past.means + (low + high) / 2) / (past.counts + 1)
    centres = np.where(has_range, shrunk_means, past.means)
    imaginary_square = np.where(has_range, (high - low) ** 2 / 4, 0)
    variances = (past.squares + imaginary_square) / (past.counts + 1)

    loses_on_low_values = _SIGNS * inequalities.slopes > 0
    to_the_end = np.where(loses_on_low_values, centres - low, high - centres)
    guessed = _guessed_reach(inequalities, past, variances)
    reaches = np.where(np.isfinite(to_the_end), np.maximum(to_the_end, 0), guessed)

    has_enough_values = (past.counts >= LEAST_ROWS) & (variances > 0)
    is_padding = inequalities.slopes == 0
    usable = (has_range | has_enough_values | is_padding).all(axis=1)
    return _TermEstimates(centres, variances, reaches, usable)


def _guessed_reach(
    inequalities: Inequalities, past: Tally, variances: Float[np.ndarray, "J T"]
) -> Float[np.ndarray, "2 J T"]:
    """Guess the reach of values whose range has no end, as 4 + 2 skewness² standard deviations.

    Only a skewness towards the values on which a side loses counts.
    """
    losing_direction = -_SIGNS * np.sign(inequalities.slopes)
    skewness = np.maximum(losing_direction * past.cubes / (past.counts * variances**1.5), 0)
    deviations = _GUESSED_DEVIATIONS + _DEVIATIONS_PER_SQUARED_SKEWNESS * skewness**2
    return np.nan_to_num(np.sqrt(variances) * deviations)


def _stakes(
    inequalities: Inequalities,
    estimates: _TermEstimates,
    counts: Float[np.ndarray, "J T"],
    row_weights: Float[np.ndarray, "J T"],
) -> Float[np.ndarray, "2 J K"]:
    """Choose each bet's stake λ for a block with these counts n and row weights |c| / n.

    The block's estimate of Σ c μ + b has the variance V = Σ c² s² / n. If its mean is e, the mean
    log payoff is about λ e - λ² V / 2, which is largest at λ = e / V. Each bet takes e to be its
    effect size times sqrt(Σ c² s²). The stake is then lowered until no u exceeds its cap.
    """
    weighted_variances = inequalities.slopes**2 * estimates.variances
    block_variance = (weighted_variances / counts).sum(axis=1)
    per_effect_size = np.sqrt(weighted_variances.sum(axis=1)) / block_variance
    largest = _MOST_AT_RISK / (row_weights * estimates.reaches).max(axis=-1)
    stakes = np.minimum(per_effect_size[:, None] * _EFFECT_SIZES, largest[..., None])
    return np.where(estimates.usable[:, None] & np.isfinite(stakes), stakes, 0)
