# %% [markdown]
# # Hello Seldonian
#
# Fit a line to X ~ N(0, 1), Y ~ N(X, 1) with the least mean squared error (MSE), and be 90% sure
# of each of two constraints: the MSE is at most 2, and it is at least 1.25. The second is there
# to conflict with the objective, as a fairness constraint often does.

# %%
import os

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import seldojax as sj
from seldojax import plots


def sample(key, rows):
    x_key, noise_key = jax.random.split(key)
    x = jax.random.normal(x_key, (rows,))
    return x, x + jax.random.normal(noise_key, (rows,))


def squared_errors(theta, data):
    x, y = data
    return (theta[0] + theta[1] * x - y) ** 2


def f_hat(theta, data):
    return -squared_errors(theta, data).mean()


# %% [markdown]
# A constraint is g(theta) <= 0. Its gHat gives one unbiased estimate of g for each row.


# %%
def too_high(theta, data):
    return squared_errors(theta, data) - 2


def too_low(theta, data):
    return 1.25 - squared_errors(theta, data)


# %% [markdown]
# ## One run on 5,000 rows
#
# The search starts from least squares. `init` is a function, so that it sees only the rows that
# select a candidate and not those that test it.

# %%
data = sample(jax.random.key(0), 5000)
fit_line = sj.LeastSquaresFit(lambda data: data)
result = sj.qsa(jax.random.key(1), data, f_hat, [too_high, too_low], [0.1, 0.1], init=fit_line)
result

# %%
_, ax = plt.subplots()
ax.scatter(*data, s=3, color="0.75")
ends = jnp.array([-4.0, 4.0])
for name, (intercept, slope) in {"QSA": result.solution, "Least squares": fit_line(data)}.items():
    true_mse = 1 + intercept**2 + (slope - 1) ** 2
    ax.plot(ends, intercept + slope * ends, label=f"{name}: true MSE {true_mse:.2f}")
ax.set(xlabel="x", ylabel="y")
ax.legend()
plt.show()

# %% [markdown]
# ## Many runs at many sizes
#
# How much data does the promise take, and is it kept? `default` is this library's method, and
# `classic` is the published one.

# %%
problem = sj.Problem(
    sample, f_hat, [too_high, too_low], 0.1, init=fit_line, baselines={"least_squares": fit_line}
)
trials = sj.sweep(
    problem,
    sizes=[2**power for power in range(5, 17)],
    trials=int(os.environ.get("SELDOJAX_TRIALS", 1000)),
    methods=["default", "classic"],
)
summary = sj.summarise(trials)
summary.pivot(index="m", columns="method", values="solution_rate")

# %%
_, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
plots.plot_loss(summary, axes[0, 0], name="Mean squared error", lines=[1.25, 2])
plots.plot_solution_rate(summary, axes[0, 1])
plots.plot_failure_rate(summary, axes[1, 0], 1, delta=0.1)
plots.plot_failure_rate(summary, axes[1, 1], 2, delta=0.1)
plt.show()
