"""These tests lower each entry point's programs for CUDA, which needs no GPU and no plugin.

Each job runs on the CPU with a GPU's shapes of loops. Every program that it compiles is lowered a
second time, for CUDA. benchmarks/gpu_programs.py goes on to compile such programs.
"""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.stages import Lowered, Traced
from loans import PARITY
from loans import TABLE as LOANS
from small_logs import COLUMNS, walks

import seldojax as sj
from seldojax.compiling import programs
from seldojax.compiling.lru import LRUCache
from seldojax.estimators import SeldonianClassifier, SeldonianRegressor
from seldojax.problems import tutorial
from seldojax.problems.environments import gridworld

pytestmark = pytest.mark.usefixtures("unoptimised")

# A target of 0 and 1 serves regression too.
TABLE = LOANS.assign(repaid=(LOANS["repaid"] == "yes") * 1)
FEATURES = TABLE.drop(columns=["sex", "repaid"])
EQUAL_ERRORS = "equal_mean_error(sex) <= 0.2"
SMALL_SWEEP = {"trials": 2, "progress": False}


@pytest.fixture
def cuda_texts(monkeypatch):
    """A list that gets the StableHLO for CUDA of every program that is compiled during the test."""
    monkeypatch.setenv("SELDOJAX_LOOPS", "gpu")
    monkeypatch.setenv("SELDOJAX_CACHE", "off")
    monkeypatch.setattr(programs, "_programs", LRUCache(99))
    lower = Traced.lower
    compile_program = Lowered.compile
    sources = {}
    texts = []

    def lower_and_keep(traced, **options):
        lowered = lower(traced, **options)
        sources[lowered] = traced, jax.enable_x64.value
        return lowered

    def lower_for_cuda_and_compile(lowered, *options):
        traced, x64 = sources[lowered]
        with jax.enable_x64(x64):
            texts.append(lower(traced, lowering_platforms=("cuda",)).as_text())
        return compile_program(lowered, *options)

    monkeypatch.setattr(Traced, "lower", lower_and_keep)
    monkeypatch.setattr(Lowered, "compile", lower_for_cuda_and_compile)
    return texts


def qsa(method):
    x, noise = np.random.default_rng(0).normal(size=(2, 10_000))
    problem = tutorial.f_hat, tutorial.PROBLEM.g_hats, 0.1
    sj.qsa(jax.random.key(0), (x, x + noise), *problem, init=tutorial.fit_line, method=method)


def classify(model):
    SeldonianClassifier(PARITY, model=model).fit(FEATURES, TABLE["repaid"], TABLE["sex"])


def regress():
    SeldonianRegressor(EQUAL_ERRORS).fit(FEATURES, TABLE["repaid"], TABLE["sex"])


def certify():
    sj.certify(TABLE, PARITY, task="classification", prediction="repaid")


def improve():
    sj.improve(walks(0, 500, 1), "J >= J_logged", features=["cell"], **COLUMNS, logging="uniform")


def sweep_tutorial(method, collapse):
    options = {"methods": [method], "test_samples": 4096, "collapse": collapse}
    sj.sweep(tutorial.PROBLEM, [512, 16_384], **options, **SMALL_SWEEP)


def sweep_table(task, constraint):
    problem = sj.table_problem(TABLE, constraint, task=task, target="repaid")
    sj.sweep(problem, [500, 2000], **SMALL_SWEEP)


def sweep_policies():
    sj.sweep(gridworld(), [100], **SMALL_SWEEP)


SLOW_JOBS = {
    "qsa with classic": partial(qsa, "classic"),
    "qsa with default": partial(qsa, "default"),
    "linear classifier": partial(classify, "linear"),
    "network": partial(classify, "mlp"),
    "trees": partial(classify, "trees"),
    "linear regressor": regress,
    "improve": improve,
    "tutorial sweep": partial(sweep_tutorial, "default", collapse=True),
    "tutorial sweep with no collapse": partial(sweep_tutorial, "classic", collapse=False),
    "classifier sweep": partial(sweep_table, "classification", PARITY),
    "regressor sweep": partial(sweep_table, "regression", EQUAL_ERRORS),
    "policy sweep": sweep_policies,
}


def faults(text):
    """Return the lines with a product that a GPU would round, or with a call to the host."""
    products = re.findall(r".*stablehlo\.(?:dot_general|convolution) .*", text)
    rounded = [line for line in products if line.count("HIGHEST") != 2]
    return rounded + re.findall(r".*custom_call @\w*(?:callback|lapack).*", text)


@pytest.mark.parametrize(
    "job",
    [
        certify,
        *(pytest.param(job, id=name, marks=pytest.mark.slow) for name, job in SLOW_JOBS.items()),
    ],
)
def test_programs_lower_for_cuda_at_full_precision_and_without_callbacks(job, cuda_texts):
    job()
    assert cuda_texts
    assert [line for text in cuda_texts for line in faults(text)] == []


def test_a_rounded_product_and_a_callback_would_be_found():
    def careless(x):
        return jax.pure_callback(np.sin, x, x @ x)

    traced = jax.jit(careless).trace(np.eye(2, dtype="float32"))
    assert len(faults(traced.lower().as_text())) == 2


def gap_with_a_range():
    table = TABLE.assign(p=np.random.default_rng(0).random(len(TABLE)))
    sj.certify(table, PARITY, task="classification", prediction="p", predicts="probabilities")


def mean_by_unit():
    table = {"user": np.arange(900) // 3, "x": np.random.default_rng(0).normal(size=900)}
    sj.safety_test(0.0, table, lambda theta, data: data["x"], 0.05, unit="user")


@pytest.mark.parametrize("job", [mean_by_unit, gap_with_a_range])
def test_a_safety_test_has_no_sum_whose_order_is_free(job, cuda_texts):
    """A GPU's scatter adds in any order, which is harmless only for integers."""
    job()
    scatters = re.findall(r'"stablehlo\.scatter".*?stablehlo\.return', "".join(cuda_texts), re.S)
    assert bool(scatters) == (job is mean_by_unit)  # It counts the rows of each unit.
    assert not [each for each in scatters if re.search(r"stablehlo\.add .*<f\d+>", each)]
