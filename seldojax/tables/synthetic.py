"""This module generates the table that the examples use. It describes no real people."""

import numpy as np
import pandas as pd

from seldojax.errors import LARGEST_SEED, whole_number


def synthetic_loans(rows: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """Generate made-up loans, on which an unconstrained model of `repaid` treats the sexes unalike.

    Men have higher incomes. The log-odds of repayment rise with income and with years employed,
    fall with the debt ratio, and are higher in the west. Sex has no effect of its own on them. The
    coefficients are invented, and are not estimates from any data.

    Args:
        rows: the number of loans.
        seed: the seed of the random numbers. The same seed gives the same table.

    Returns:
        A DataFrame with a row for each loan.

    >>> list(synthetic_loans(10))
    ['sex', 'income', 'debt_ratio', 'years_employed', 'region', 'repaid']
    """
    rows = whole_number("rows", rows, 1, 10**8)
    rng = np.random.default_rng(whole_number("seed", seed, 0, LARGEST_SEED))
    male = rng.random(rows) < 0.5
    # This is the logarithm of income, in units of its deviation within one sex.
    earning = rng.normal(size=rows) + np.where(male, 0.45, -0.45)
    debt_ratio = rng.beta(2, 4, rows)
    years = rng.poisson(6, rows)
    region = rng.choice(["north", "south", "east", "west"], rows)
    log_odds = earning - 6 * (debt_ratio - 0.38) + 0.25 * (years - 6) + 0.4 * (region == "west")
    return pd.DataFrame(
        {
            "sex": np.where(male, "M", "F"),
            "income": np.round(45_000 * np.exp(0.25 * earning)).astype(int),
            "debt_ratio": debt_ratio.round(2),
            "years_employed": years,
            "region": region,
            "repaid": np.where(log_odds + rng.logistic(size=rows) > 0, "yes", "no"),
        }
    )
