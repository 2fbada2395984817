"""This module has the tasks that a Dask cluster's workers run, and packs the experiment for them.

Each task is given the packed experiment, so the workers need no shared disk.
"""

import io
import pickle
import sys
import threading
import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Generic, NamedTuple, TypeVar

import cloudpickle
import distributed
import jax

from seldojax._version import __version__
from seldojax.errors import InputError
from seldojax.experiments.blocks import (
    Block,
    Means,
    Thetas,
    joined,
    pieces,
    record_means,
    thetas_of,
)
from seldojax.experiments.evaluation import TruthScorer
from seldojax.experiments.plan import Plan, jax_settings, make_plan
from seldojax.experiments.revisions import REVISIONS
from seldojax.experiments.trials import Trials, block_width
from seldojax.experiments.workers import Workers
from seldojax.tracing.fingerprint import is_own_file

Answer = TypeVar("Answer")

# A worker keeps the programs of this many sweeps, so that two can share a cluster. It is a
# judgement.
_EXPERIMENTS_KEPT = 2
# A worker's threads take turns to prepare an experiment, so that it is compiled only once.
_PREPARING = threading.Lock()


class Reply(NamedTuple, Generic[Answer]):
    """A `Reply` is a task's `answer`, with a description of the `devices` that computed it."""

    devices: str
    answer: Answer


def _environment() -> dict[str, object]:
    """Return what must be the same on the client and a worker, for their results to agree."""
    versions = {"seldojax": __version__, "method revisions": REVISIONS, "jax": jax.__version__}
    return {**versions, **jax_settings()}


class _Pickler(cloudpickle.Pickler):
    """A `_Pickler` also takes functions that JAX's setting for precision decorates."""

    def reducer_override(self, value: object) -> object:
        """Refer to that setting by its name, since it cannot be copied."""
        if value is jax.default_matmul_precision:
            return getattr, (jax, "default_matmul_precision")
        return super().reducer_override(value)


def pack(plan: Plan) -> bytes:
    """Pickle the settings with the code of the user's own modules, which workers may not have.

    The settings are pickled apart, so that a worker can check its environment before loading them.
    """
    modules = _unregistered_own_modules()
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        settings = io.BytesIO()
        _Pickler(settings).dump(plan.settings)
        return pickle.dumps((_environment(), settings.getvalue()))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"The problem cannot be sent to Dask's workers: {error}") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _unregistered_own_modules() -> list[ModuleType]:
    """Return the user's loaded modules that cloudpickle would pickle only by their names."""
    registered = cloudpickle.list_registry_pickle_by_value()
    # `sys.modules` may hold aliases, objects that are no modules, and modules without a file.
    return [
        module
        for name, module in list(sys.modules.items())
        if getattr(module, "__name__", None) == name
        and name not in registered
        and is_own_file(getattr(module, "__file__", None))
    ]


class _WorkerExperiment:
    """A `_WorkerExperiment` is a sweep on a Dask worker, which compiles it once for all its tasks.

    Attributes:
        x64: whether the client has 64-bit numbers enabled.
        plan, workers, scorer: the worker's own, made from the client's settings.
        devices: a description of the worker's hardware, with its address.
    """

    def __init__(self, packed: bytes) -> None:
        """Check that this worker would give the client's results, and make the plan."""
        environment, pickled_settings = pickle.loads(packed)
        worker = distributed.get_worker()
        self.x64 = environment["jax_enable_x64"]
        with jax.enable_x64(self.x64):
            for name, value in _environment().items():
                if value != environment[name]:
                    raise InputError(
                        f"The worker {worker.address} has {name} {value}, but the client has"
                        f" {environment[name]}. They could give different results."
                    )
            self.plan = make_plan(pickle.loads(pickled_settings))
            self.workers = Workers(cores=worker.state.nthreads)
            self.scorer = TruthScorer(self.plan, self.workers)
        self.devices = f"{self.workers.describe()} at {worker.address}"

    @cached_property
    def trials(self) -> Trials:
        """Compile the trials' programs. A worker that only scores never needs them."""
        with jax.enable_x64(self.x64):
            trials = Trials(self.plan, self.workers)
            self.workers.finish_compiling()
        return trials

    def means(self, groups: Sequence[Thetas]) -> Means:
        """Score each method's solutions on the truth, with the client's precision."""
        with jax.enable_x64(self.x64):
            return self.scorer.means(groups)


_cached_experiment = lru_cache(maxsize=_EXPERIMENTS_KEPT)(_WorkerExperiment)


def _unpack(packed: bytes) -> _WorkerExperiment:
    """Return the experiment on this worker, which the first of its tasks prepares."""
    with _PREPARING:
        return _cached_experiment(packed)


def choose_width(packed: bytes) -> Reply[int]:
    """Return the width of a block that suits this worker."""
    experiment = _unpack(packed)
    return Reply(experiment.devices, block_width(experiment.plan, experiment.workers))


def run_trials(packed: bytes, trials: range, seconds: float) -> Reply[Block]:
    """Run the first of these trials, a block at a time, and return them scored as one block.

    It stops once the time is up. So a task takes about as long on any worker and for any problem,
    and the client need not foresee the speed of either.
    """
    experiment = _unpack(packed)
    with _PREPARING:
        runner = experiment.trials
    deadline = time.monotonic() + seconds
    blocks: list[Block] = []
    for span in pieces([trials], runner.width):
        # The pool limits how many programs run at once, whatever number of threads Dask has.
        blocks += experiment.workers.map(runner.run, [span])
        if time.monotonic() >= deadline:
            break
    block = joined(blocks)
    record_means([block], experiment.means(thetas_of([block])))
    return Reply(experiment.devices, block)


def score_thetas(packed: bytes, *groups: Thetas) -> Reply[Means]:
    """Score each method's solutions on the truth."""
    experiment = _unpack(packed)
    return Reply(experiment.devices, experiment.means(groups))
