"""These tests check the search of `improve`, and the reward models that it follows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.linear_model import Ridge

import seldojax as sj
from seldojax.policies.episodes import discounted_sums
from seldojax.policies.evaluator import LogsEvaluator
from seldojax.policies.improving import read_frame
from seldojax.policies.log_options import LogOptions
from seldojax.policies.multipliers import _Sample
from seldojax.policies.preparation import encode_logs
from seldojax.policies.reward_model import Regression
from seldojax.policies.ridge import Centred, ridge
from seldojax.tables.partition import draw_split

pytestmark = pytest.mark.usefixtures("unoptimised")

SALES = {"action": "arm", "reward": "sale", "reward_range": (0, 1), "logging": "uniform"}


def regression(x, action, people=None):
    people = np.arange(len(x)) if people is None else people
    return Regression(x, action, action.max() + 1, people, people % 3, None, most_rounds=100)


def mailings(rows, seed=0):
    """A mailing adds 0.2 to the chance of a sale where |x| > 0.7, and takes 0.2 off elsewhere."""
    rng = np.random.default_rng(seed)
    logs = pd.DataFrame({"x": rng.normal(size=rows), "price": rng.uniform(0, 2, rows)})
    sent = rng.random(rows) < 0.5
    sale = rng.random(rows) < 0.4 + sent * effect_of_mail(logs)
    return logs.assign(arm=np.where(sent, "mail", "none"), cost=logs["price"] * sent, sale=sale)


def effect_of_mail(table):
    return 0.2 * np.sign(table["x"].abs() - 0.7)


def chance_of_mail(policy, table):
    return policy.probabilities(table)[:, policy.actions.index("mail")]


def test_the_ridge_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, (50, 4))
    y = rng.normal(size=50)
    scales = np.array([0.5, 1, 1, 3])
    slopes, bias = ridge(Centred.of(x, y), scales, np.array([0.0, 7.0]))
    for column, penalty in enumerate([0.0, 7.0]):
        expected = Ridge(penalty).fit(x * scales, y).predict(x * scales) - y.mean()
        np.testing.assert_allclose(x @ slopes[:, column] + bias[column], expected, atol=1e-9)


def test_discounted_sums_agree_with_a_loop():
    rng = np.random.default_rng(0)
    paid = rng.normal(size=200)
    onward = np.append(rng.random(199) * (rng.random(199) < 0.95), 0)
    expected = [0.0]
    for reward, discount in zip(paid[::-1], onward[::-1], strict=True):
        expected.append(reward + discount * expected[-1])
    np.testing.assert_allclose(discounted_sums(paid, onward), expected[:0:-1])


def test_a_greedy_policys_multipliers_solve_the_linear_programme():
    values = np.random.default_rng(0).normal(size=(3, 4, 100))
    sample = _Sample(values, None, np.full(100, 0.01))
    point = sample.within(np.array([300.0, 0, 0]), np.eye(3)[1:], np.array([0.5, 0.3]), 3000)
    flat = values.reshape(3, -1) / 100
    one_action = np.tile(np.eye(100), 4)
    best = optimize.linprog(-flat[0], -flat[1:], [-0.5, -0.3], one_action, np.ones(100))
    np.testing.assert_allclose(sample.totals(point), [-best.fun, 0.5, 0.3], atol=2e-3)


def test_features_that_are_noise_seldom_change_the_best_action():
    shares = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1500, 8))
        action = rng.integers(3, size=1500)
        model = regression(x, action).fit(0.25 * (action == 1) + rng.normal(size=1500))
        shares.append(np.mean(model.final(x).argmax(axis=1) == 1))
    assert np.mean(shares) > 0.93


def test_no_leaf_describes_fewer_than_eleven_people():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(300), np.where(np.arange(300) < 6, 40, 8))
    x = (people[:, None] + rng.random((len(people), 1))) / 100
    y = 5.0 * (people < 6) + rng.normal(size=len(people))
    (trees,) = regression(x, np.zeros_like(people), people).fit(y).final.trees

    def fewest(tree, rows):
        if not isinstance(tree, list):
            return len(set(people[rows]))
        is_left = x[:, 0] <= tree[1]
        return min(fewest(tree[2], rows & is_left), fewest(tree[3], rows & ~is_left))

    assert 11 <= min(fewest(tree, people >= 0) for tree in trees) < 100


@pytest.fixture(scope="module")
def budgeted():
    options = {"features": ["x", "price"], "other_rewards": {"cost": (0, 2)}, **SALES}
    return sj.improve(mailings(20_000), ['J >= J_always("none")', "J_cost <= 0.2"], **options)


def test_a_budget_is_spent_where_it_gains_most(budgeted):
    table = mailings(100_000, seed=1)
    mail = chance_of_mail(budgeted.solution, table)
    # The best policy mails those who gain, up to a price p at which share p^2 / 4 = 0.2.
    share = 2 * stats.norm.sf(0.7)
    best = 0.2 * share * np.sqrt(0.8 / share) / 2
    assert np.mean(mail * effect_of_mail(table)) > 0.85 * best
    assert 0.17 < np.mean(mail * table["price"]) <= 0.2
    assert budgeted.returns.estimated == pytest.approx(0.4 + best, abs=0.025)
    assert 'J_always("none")' in str(budgeted)


def test_a_policy_with_trees_is_saved_whole(budgeted, tmp_path):
    path = tmp_path / "policy.json"
    sj.save_policy(budgeted.solution, path)
    table = mailings(500, seed=1)
    assert budgeted.solution.trees is not None
    np.testing.assert_allclose(
        sj.load_policy(path).probabilities(table), budgeted.solution.probabilities(table), atol=1e-9
    )
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"trees": content["trees"][:1]}))
    with pytest.raises(sj.InputError, match=r"damaged|changed"):
        sj.load_policy(path)


def test_the_tested_policy_is_the_one_that_predicts(monkeypatch):
    seen = {}
    test = LogsEvaluator.test

    def record(self, ladder, split):
        conclusion = test(self, ladder, split)
        point = ladder.rungs[int(conclusion.rung)]
        seen["chances"] = np.asarray(self.spec.probabilities(point, self.episodes.steps)).T
        seen["rows"] = split.safety
        return conclusion

    monkeypatch.setattr(LogsEvaluator, "test", record)
    logs = mailings(4000)
    policy = sj.improve(logs, "J >= J_logged", features=["x", "price"], **SALES).solution
    rows = seen["rows"]
    np.testing.assert_allclose(policy.probabilities(logs)[rows], seen["chances"][rows], atol=1e-4)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ('J >= J_always("post")', r'no measure .J_always\("post"\)'),
        ("J >= J_always()", "takes one value"),
        ("J >= J_always", r"J_always\("),
    ],
)
def test_a_wrong_use_of_a_fixed_action_is_named(constraint, message):
    with pytest.raises(sj.InputError, match=message):
        sj.improve(mailings(200), constraint, features=["x"], **SALES)


@pytest.mark.slow
def test_features_that_explain_the_rewards_narrow_the_bound():
    rng = np.random.default_rng(0)
    logs = pd.DataFrame({"x": rng.uniform(0.1, 0.85, 4000), "arm": rng.integers(2, size=4000) == 1})
    logs["sale"] = logs["x"] + 0.04 * logs["arm"] + rng.uniform(-0.05, 0.05, 4000)
    blind, seeing = (
        sj.improve(logs, "J >= J_always(False)", features=features, **SALES)
        for features in ([], ["x"])
    )
    widths = [(result.upper_bounds - result.estimates)[0] for result in (blind, seeing)]
    assert seeing.estimates[0] == pytest.approx(-0.04, abs=0.004)
    assert widths[1] < 0.5 * widths[0]


@pytest.mark.slow
def test_several_steps_of_improvement_reach_a_distant_reward():
    """Going on thrice pays 1. Stopping pays 0.3, which is better if the later steps are random."""
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(4000):
        for place in range(3):
            goes_on = rng.random() < 0.5
            paid = float(place == 2) if goes_on else 0.3 * (place == 0)
            rows.append((episode, "abc"[place], "on" if goes_on else "stop", paid))
            if not goes_on:
                break
    logs = pd.DataFrame(rows, columns=["run", "place", "arm", "sale"])
    result = sj.improve(
        logs, "J >= J_logged", features=["place"], episode="run", horizon=3, **SALES
    )
    chances = result.solution.probabilities(pd.DataFrame({"place": list("abc")}))
    assert chances[:, result.solution.actions.index("on")].prod() > 0.95


@pytest.mark.slow
def test_no_bound_is_better_than_its_estimate_and_useless_policies_seldom_pass():
    """No action matters, and the episodes end long before the horizon."""
    options = SALES | {"reward_range": (-15, 5), "episode": "run", "horizon": 100}
    found = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        logs = pd.DataFrame({"run": np.arange(3000) // 6, "arm": rng.integers(3, size=3000)})
        logs = logs.assign(x=rng.normal(size=3000), sale=rng.normal(size=3000).clip(-15, 5))
        result = sj.improve(logs, "J >= J_logged + 0.001", features=["x"], **options)
        assert result.upper_bounds[0] >= result.estimates[0]
        found.append(result.found)
    assert sum(found) <= stats.binom.isf(0.001, 40, 0.05)


def clicks_with_luck(seed, lucky_rows):
    """Thirty items are equally good, and are shown with chances that vary for unlogged reasons.

    Among `lucky_rows`, one item was clicked in the three rows where it was least likely.
    """
    rng = np.random.default_rng(seed)
    odds = np.exp(rng.normal(size=30) + 1.5 * rng.normal(size=(10_000, 30)))
    chances = odds / odds.sum(axis=1, keepdims=True)
    item = rng.multinomial(1, chances).argmax(axis=1)
    chance = chances[np.arange(10_000), item]
    is_clicked = rng.random(10_000) < 0.007
    rows = lucky_rows[item[lucky_rows] == item[lucky_rows[chance[lucky_rows].argmin()]]]
    is_clicked[rows[chance[rows].argsort()[:3]]] = True
    return pd.DataFrame({"arm": item, "p": chance, "sale": is_clicked})


@pytest.mark.slow
def test_a_few_lucky_heavy_weights_spoil_neither_the_ladder_nor_the_bets(monkeypatch):
    """Every policy has twice the return that the limit asks for.

    The policy that is nearest to the logging one, with the best fixed bet, shows that in about two
    thirds of such logs. A greedy policy seldom does, and nor does a timid bet.
    """
    monkeypatch.setattr("seldojax.policies.improving.entropy_of", lambda *arguments: [0])
    candidate_rows = draw_split([0], 10_000, None, 0.6).candidate
    options = SALES | {"logging": None, "probability": "p", "features": [], "model": "linear"}
    results = [
        sj.improve(clicks_with_luck(seed, candidate_rows), "J >= 0.5 * J_logged", **options)
        for seed in range(20)
    ]
    assert sum(result.found for result in results) >= 11


def test_an_action_with_a_vanishing_probability_is_not_taken():
    rng = np.random.default_rng(0)
    is_barred = rng.random(4000) < 0.5
    chances = np.where(is_barred[:, None], [1, 1e-40], [0.5, 0.5])
    logs = pd.DataFrame(chances, columns=["p0", "p1"])
    logs["arm"] = (rng.random(4000) < logs["p1"]).astype(int)
    logs["sale"] = rng.random(4000) < 0.4 + 0.3 * logs["arm"]
    options = SALES | {"logging": "p{action}"}
    policy = sj.improve(logs, "J >= J_logged", features=[], **options).solution
    np.testing.assert_allclose(policy.probabilities(logs)[:, 1], ~is_barred, atol=0.01)


@pytest.mark.parametrize(("probability", "is_uniform"), [(1 / 59, False), (0.0167, True)])
def test_one_impossible_action_among_many_is_not_read_as_uniform(probability, is_uniform):
    logs = pd.DataFrame({"arm": np.arange(120) % 60, "sale": 1, "p": probability})
    options = LogOptions(action="arm", reward="sale", reward_range=(0, 1), probability="p")
    read = read_frame(logs, lambda names: None, str, "J >= 0", options)
    assert (read.steps.logged is None) == is_uniform


@pytest.mark.slow
@pytest.mark.parametrize("unit", [None, "home"])
def test_a_clear_gain_leaves_more_episodes_to_learn_from_and_none_of_them_tests(unit, monkeypatch):
    splits = []

    def record(*arguments):
        splits.append(arguments[-1])
        return encode_logs(*arguments)

    monkeypatch.setattr("seldojax.policies.improving.encode_logs", record)
    logs = mailings(8000).assign(home=np.arange(8000) // 2)
    logs["sale"] |= logs["arm"] == "mail"
    options = {"features": ["x"], "unit": unit, **SALES}
    logs = logs if unit else logs.drop(columns="home")
    assert sj.improve(logs, "J >= J_logged", **options).found
    first, last = splits
    assert len(last.safety) == 1600
    assert set(last.safety) < set(first.safety)
    sj.improve(logs, "J >= J_logged", safety_fraction=0.6, **options)
    assert len(splits[-1].safety) == 4800


def test_short_logs_keep_the_usual_split_and_show_no_mean_of_a_few():
    logs = mailings(10).assign(arm=["mail", "none"] * 5)
    result = sj.improve(logs, "J >= -50", features=[], **SALES)
    assert result.solution.certificate["safety_episodes"] == 6
    assert "logged return" not in str(result)
