"""This module has the search that a classifier of a table uses by default."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seldojax.algorithm.decisions.classifier import Classifier, cost_biases
from seldojax.algorithm.decisions.multipliers import Solutions, solve
from seldojax.algorithm.decisions.paths import OPTIMUM, Knots, lay_paths, paths
from seldojax.algorithm.decisions.rules import Coordinates, Rule, Rules
from seldojax.algorithm.decisions.score import learn_score
from seldojax.algorithm.decisions.tabulating import make_rules
from seldojax.algorithm.ladder import Candidates, Ladder
from seldojax.algorithm.path_choice import choose_ladder
from seldojax.algorithm.scoring import RowScorer
from seldojax.algorithm.spacing import place_rungs
from seldojax.compiling.programs import compiled
from seldojax.data.arrays import is_traced, namespace, to_host
from seldojax.data.loops import in_batches
from seldojax.errors import InputError
from seldojax.safety.spec import RowSpec
from seldojax.search.lagrangian import Lagrangian
from seldojax.search.protocol import Proposal, Search, Workload

# The search for the multipliers starts with the threshold within this many standard deviations of
# the mean contrast, so that some rows are near it and give it a slope.
_FARTHEST_START = 2.0
# A method that builds its own ladder is offered this many rules along each path.
_OFFERED_RULES = 64
# The simulated tests of all the paths hold about this many numbers for each measure.
_NUMBERS_PER_SIMULATED_MEASURE = 2**17


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DecisionSearch(Search[RowScorer, Array]):
    """A `DecisionSearch` learns a score, and then chooses decisions by their cost.

    Attributes:
        classifier: the model.
        settings: how a network's score is trained.
        has_costs: whether some mistakes cost more than others.
    """

    classifier: Classifier
    settings: Lagrangian
    has_costs: bool

    def adapted_to(self, given: Search) -> Search:
        """Return the search to run if a user names one. A gradient search only gives settings."""
        if isinstance(given, Lagrangian):
            return replace(self, settings=given.checked_for(self.classifier.l2))
        if self.has_costs:
            raise InputError(
                "Only the default search minimises the cost of decisions. Leave out search=, or"
                " costs=."
            )
        return given

    def working_numbers(self, workload: Workload) -> int:
        """Count the table of the rows, a chunk's decisions by every knot, and the simulations."""
        contrasts = len(self.classifier.costs) - 1
        tabulated = workload.rows * contrasts * (4 * workload.measures + contrasts + 7)
        of_chunk = workload.chunk_rows * (workload.width + paths().max() * contrasts)
        return tabulated + of_chunk + _NUMBERS_PER_SIMULATED_MEASURE * workload.measures

    def has_stages(self, score: RowScorer) -> bool:
        """Return True, since every step is a program."""
        return True

    def candidates(self, key: PRNGKeyArray, score: RowScorer, start: Array) -> Proposal[Array]:
        """Return rules along every path, and the way to choose a ladder from them.

        The key goes unused, since the candidate rows are in random order already.
        """
        learnt = to_host(learn_score(self.classifier, score.rows, start, self.settings))
        score_rules = None
        if is_traced(score, start):
            # A user's method may score other rules, and is traced together with the search.
            rules, found = _explore(score, self.classifier, learnt.point)
            score_rules = rules.scores
        else:
            found = to_host(_find_knots(score, self.classifier, learnt.point))

        solutions = found.solutions
        xp = namespace(solutions)
        points, scores = jax.tree.map(
            lambda solved, spaced: xp.concatenate([solved, *spaced]),
            Knots(solutions.rules, solutions.scores),
            _rungs_of_paths(found.knots, _OFFERED_RULES),
        )
        return Proposal(
            points,
            scores,
            evaluations=learnt.steps + len(found.knots.rules),
            score=score_rules,
            theta=partial(
                in_batches, _thetas, (self.classifier, found.coordinates), size=_OFFERED_RULES
            ),
            steps=learnt.steps + np.arange(len(solutions.rules), dtype=np.int32),
            multipliers=solutions.multipliers,
            optimum=found.optimum,
            default_ladder=partial(_ladder, score.spec.without_functions(), found),
        )


class _Found(NamedTuple):
    """`_Found` holds what the passes over the tabulated rows have found.

    Attributes:
        coordinates: the models that the rules stand for.
        optimum: the cheapest rule if the limits are ignored.
        solutions, knots: the cheapest rule for each share of the margin, and every path's knots.
        failure_cost: as in `Rules`.
    """

    coordinates: Coordinates
    optimum: Rule
    solutions: Solutions
    knots: Knots
    failure_cost: Float[Array, ""]


def _explore(score: RowScorer, classifier: Classifier, learnt: Array) -> tuple[Rules, _Found]:
    """Tabulate the rows, solve for the multipliers, and score the knots of every path."""
    rules = make_rules(score, classifier, learnt)
    biases = cost_biases(jnp.asarray(classifier.costs, learnt.dtype))
    optimum = rules.of_biases(biases)
    reach = _FARTHEST_START * rules.spread
    first_biases = jnp.clip(biases, -rules.centre - reach, -rules.centre + reach)
    solutions = solve(rules, rules.of_biases(first_biases))
    knots = lay_paths(rules, optimum, solutions)
    return rules, _Found(rules.coordinates, optimum, solutions, knots, rules.failure_cost)


@compiled
def _find_knots(score: RowScorer, classifier: Classifier, learnt: Array) -> _Found:
    """Do as `_explore` does, in a program that the table of the rows never leaves."""
    _, found = _explore(score, classifier, learnt)
    return found


@compiled
def _thetas(
    model: tuple[Classifier, Coordinates], rules: Float[Array, "rules coordinates"]
) -> Float[Array, "rules dims"]:
    """Return the flat theta that decides by each of some rules."""
    classifier, coordinates = model
    return jnp.vectorize(partial(coordinates.theta, classifier), signature="(c)->(d)")(rules)


def _rungs_of_paths(knots: Knots, rungs: int) -> Knots:
    """Return this many rules along each path, with interpolated scores. Paths come first."""
    return place_rungs(knots.scores, paths(), rungs, OPTIMUM).of(knots)


def _ladder(spec: RowSpec, found: _Found, candidates: Candidates, rungs: int) -> Ladder:
    """Return the ladder along the path with the least expected cost.

    The rules were scored out of fold, so the final model's rates can be further from their
    predictions than sampling noise explains.
    """
    rules, scores = _rungs_of_paths(found.knots, rungs)
    return choose_ladder(spec, rules, scores, found.failure_cost, heavy_tails=True)
