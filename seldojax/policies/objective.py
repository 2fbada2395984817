"""This module makes a policy's return an objective for `qsa` and for sweeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seldojax.algorithm.evaluator import Evaluator
from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.objective import GivenData, RowObjective, Setup, TracedObjective
from seldojax.algorithm.traced import TracedEvaluator
from seldojax.constraints.constraint import Constraint
from seldojax.constraints.context import ContextOptions
from seldojax.data.arrays import AnyArray, is_traced
from seldojax.data.frames import TableLike
from seldojax.data.loops import loop_shapes
from seldojax.data.rows import Data, as_data
from seldojax.data.table import Table
from seldojax.data.theta import Theta
from seldojax.errors import InputError, suggestion
from seldojax.numerics.softmax import softmax
from seldojax.policies.checks.requirements import check_episodes
from seldojax.policies.episodes import members
from seldojax.policies.language import read_returns
from seldojax.policies.padded import LOGGING_KEYS, PaddedEvaluator, PaddedSpec
from seldojax.policies.returns import POLICY_RETURN, Return, Rewards
from seldojax.policies.spec import ScoreFunction, make_policy_spec
from seldojax.safety.assumptions.declared_ranges import refuse_ranges_from_columns
from seldojax.safety.spec import RowSpec, Spec

# This is `PolicyReturn.probabilities` with its theta filled in.
PolicyFunction = Callable[..., Array]
# This is the type of a `PolicyReturn`'s `truth`.
TruthFunction = Callable[[PolicyFunction | None], Mapping[str, AnyArray]]


@dataclass(frozen=True, eq=False)
class PolicyReturn:
    """A `PolicyReturn` is a softmax policy's expected return, as an `f_hat` for `qsa` or a sweep.

    The data is then a dict of arrays with a row for each episode. The arrays "features", "action"
    (numbered from 0) and "reward" have a second axis for the steps, unless the horizon is 1. If
    some steps are padding, "length" gives each episode's number of real ones. Other entries hold
    probabilities, other rewards, or the columns that define the constraints' groups.

    Args:
        scores: `scores(theta, features)` gives a row of action scores for each row of features.
        reward_range: the least and the most that one step can pay.
        gamma, horizon: the discount, and the most steps that an episode can have.
        other_rewards: the ranges of other rewards, such as costs, by their keys in the data.
        logging: "uniform" if every action was equally likely. Otherwise it is the key of the
            logging policy's probabilities: "probability" for those of the logged actions, or
            "probabilities" for those of every action, which the policy then reweights.
        truth: only for a sweep, which scores its solutions with it. `truth(policy)` gives a dict of
            arrays with a row for each of some equally likely starting states. It holds their
            expected returns under each reward's key, and any columns that define groups. `policy`
            is a function like `probabilities` with its theta filled in, or None for the logging
            policy.
        exact_probabilities: whether probabilities with few digits, such as 0.98 and 0.02, are
            exact. By default the test allows for their having been rounded.

    >>> J = PolicyReturn(lambda theta, x: x @ theta, reward_range=(0, 1), logging="uniform")
    >>> J.probabilities(jnp.zeros((1, 2)), jnp.ones((1, 1))).tolist()
    [[0.5, 0.5]]
    """

    scores: ScoreFunction
    reward_range: Sequence[float]
    gamma: float = 1.0
    horizon: int = 1
    other_rewards: Mapping[str, Sequence[float]] | None = None
    logging: str = "probability"
    truth: TruthFunction | None = None
    exact_probabilities: bool = False

    def __post_init__(self) -> None:
        """Check the arguments at once, and not only when the policy is first fitted."""
        if not callable(self.scores):
            raise InputError(f"scores must be a function of (theta, features), not {self.scores!r}")
        known = ("uniform", *LOGGING_KEYS)
        if self.logging not in known:
            raise InputError(
                f"logging cannot be {self.logging!r}. {suggestion(self.logging, known)}"
            )
        _checked_rewards(self)

    def probabilities(
        self, theta: Theta, features: AnyArray, logged: AnyArray | None = None
    ) -> Float[Array, "steps actions"]:
        """Return the probabilities with which the certified policy draws its actions.

        Args:
            theta: a solution.
            features: a row for each step.
            logged: the logging policy's probabilities of every action, if the policy reweights
                them, as it does with logging="probabilities".

        Returns:
            A row of the actions' probabilities for each step.
        """
        reweights = self.logging == "probabilities"
        if reweights != (logged is not None):
            raise InputError(
                'Pass the logged probabilities if, and only if, logging="probabilities"'
            )

        def of_one_step(step_features: AnyArray) -> Array:
            return self.scores(theta, jnp.asarray(step_features)[None]).reshape(-1)

        with jax.default_matmul_precision("highest"):
            scores = jax.vmap(of_one_step, out_axes=1)(features)
            return softmax(scores, None if logged is None else logged.T).T

    def __call__(self, theta: Theta, data: Data) -> Float[Array, " rows"]:
        """Return the true return once for each row of `data`, as a sweep's scoring expects."""
        return replace(POLICY_RETURN, truth=self._true_return)(theta, data)

    def _true_return(self, wanted: Return, theta: Theta) -> Float[Array, ""]:
        """Return the mean of what `truth` gives, over the starting states in the wanted group."""
        if self.truth is None:
            raise InputError("To score a policy, as a sweep does, PolicyReturn needs a truth")
        policy = None if wanted.is_logged else partial(self.probabilities, theta)
        starts = self.truth(policy)
        returns = jnp.asarray(starts[_checked_rewards(self).names[wanted.column]])
        in_group = members([wanted.group], starts, len(returns))[:, 0]
        return returns.mean(where=in_group)

    def as_objective(self) -> "PolicyObjective":
        """Return the objective by which `qsa` and sweeps read and evaluate logged episodes."""
        return PolicyObjective(self)


def _checked_rewards(policy: PolicyReturn) -> Rewards:
    """Return the rewards that a `PolicyReturn` describes, or raise an error if it is invalid."""
    return Rewards.of(
        "reward", policy.reward_range, policy.other_rewards, policy.gamma, policy.horizon
    )


@dataclass(frozen=True)
class PolicyObjective(TracedObjective):
    """A `PolicyObjective` reads and evaluates the problems of a `PolicyReturn`."""

    policy_return: PolicyReturn
    scored_on_rows = False
    algorithm_name = "policies"

    def read(
        self, data: Data | TableLike, g_hats: GivenConstraints, language: ContextOptions
    ) -> tuple[Data, list[Constraint]]:
        given = [name for name, value in language.items() if value is not None]
        if given:
            raise InputError(f"A policy's return takes no {given[0]}")
        if not isinstance(data, Mapping):
            raise InputError(
                "Episodes are a dict of arrays. For a DataFrame, use seldojax.improve."
            )
        table = Table.of(data)
        return as_data(table.data), self.constraints_on(table, g_hats, {})

    def constraints_on(
        self, columns: Table | TableLike | None, g_hats: GivenConstraints, language: ContextOptions
    ) -> list[Constraint]:
        if not isinstance(columns, Table | Mapping):
            raise InputError(f"Episodes are a dict of arrays, not a {type(columns).__name__}")
        rewards = _checked_rewards(self.policy_return)
        self._require_keys(columns.data if isinstance(columns, Table) else columns, rewards)
        return read_returns(
            g_hats,
            columns,
            rewards,
            outcomes=("action", "length", *LOGGING_KEYS, *rewards.names),
            truth=self.policy_return._true_return,
            complete=language.get("complete", True),
        )

    def _require_keys(self, data: Mapping[str, object], rewards: Rewards) -> None:
        """Raise an error if the episodes lack an array, or have the wrong kind of probabilities."""
        keys = data.keys()
        missing = {"features", "action", *rewards.names} - keys
        if missing:
            name = min(missing)
            raise InputError(f"The episodes need numbers in {name!r}. {suggestion(name, keys)}")
        logging = self.policy_return.logging
        expected = [] if logging == "uniform" else [logging]
        given = sorted(keys & set(LOGGING_KEYS))
        if given != expected:
            described = " and ".join(map(repr, given)) if given else "no probabilities"
            raise InputError(f'logging is "{logging}", but the episodes have {described}')

    def evaluator(self, setup: Setup) -> PaddedEvaluator:
        data = setup.data
        features = data["features"]
        shape_of_one_step = features.shape[data["action"].ndim :]
        general = make_policy_spec(
            self.policy_return.scores,
            _checked_rewards(self.policy_return),
            setup.constraints,
            setup.deltas,
            setup.method,
            theta=setup.theta,
            features=jax.ShapeDtypeStruct((1, *shape_of_one_step), features.dtype),
            l2=setup.l2,
        )
        spec = PaddedSpec(
            **vars(general),
            keys=tuple(sorted(data)),
            exact_probabilities=bool(self.policy_return.exact_probabilities),
        )
        return PaddedEvaluator(spec, data, setup.constraints)

    def truth(self, setup: Setup, evaluator: TracedEvaluator) -> RowSpec:
        """Treat the true returns as functions of rows, which give every row the same value."""
        return RowObjective(self.policy_return).evaluator(replace(setup, l2=None)).spec

    def recorded_parts(self, spec: Spec) -> dict[str, object]:
        """Return what else decides a sweep's results. Folders store a digest of this very tuple."""
        assert isinstance(spec, PaddedSpec)
        return {"policy": (spec.rewards, spec.scores)}

    def working_numbers(self, dims: int, rows: int) -> int:
        """Count a few copies of theta and of a chunk of steps for each of about 160 candidates."""
        return 160 * (4 * dims + 4 * min(rows, loop_shapes().chunk))

    def check_assumptions(self, setup: Setup, evaluator: Evaluator, given: GivenData) -> str:
        assert isinstance(evaluator, PaddedEvaluator)
        episodes = evaluator.episodes
        if not is_traced(setup.data):
            refuse_ranges_from_columns(setup.constraints, setup.data)
        if is_traced(episodes):
            return ""
        return check_episodes(evaluator.spec, episodes, setup.constraints, given)
