"""These tests cover the monitor of a policy, and the baselines that its certificate records."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from commands import seldojax
from deployed_policies import COLUMNS, certified_offers, offers
from folders import RELEASED

import seldojax as sj
from seldojax.bounds import Support
from seldojax.data.split import Split
from seldojax.data.table import Table
from seldojax.monitoring.baselines import Baseline
from seldojax.monitoring.martingales import Bets, Inequalities, play
from seldojax.policies.language import read_returns
from seldojax.policies.logs import read_logs
from seldojax.policies.record import record_of_run
from seldojax.policies.returns import Rewards, return_of
from seldojax.reports.return_names import returns_by_name

pytestmark = pytest.mark.usefixtures("unoptimised")

EPISODES = {"episode": "run", "horizon": 4, "gamma": 0.5}
IN_GROUP = '(J - J_logged) | [sex == "F"] >= 0'


def policy_for(frame, constraint="J >= J_logged", units=None, **options):
    """Return what a monitor reads of a policy, as if all these logs had certified it."""
    logs = read_logs(Table.of(frame), frame, constraint, **COLUMNS | options)
    everyone = np.arange(len(logs.length))
    certificate = record_of_run(logs, Split(everyone[:0], everyone, everyone[:0], units), [], 0) | {
        "passed": True,
        "units": None if units is None else len(set(units)),
        "constraints": [{"source": constraint, "delta": 0.05}],
        "gamma": options.get("gamma", 1),
        "horizon": options.get("horizon", 1),
        "reward_ranges": {"sale": [0, 1], "cost": [0, 1]},
    }
    return SimpleNamespace(certificate=certificate)


def journeys(seed, episodes=1000, chances=(0.2, 0.6)):
    """Log interleaved episodes of 1 to 4 steps, whose identifiers differ from seed to seed."""
    rng = np.random.default_rng(seed)
    run = rng.permutation(np.repeat(np.arange(episodes), rng.integers(1, 5, episodes)))
    logs = offers(seed, len(run), chances=chances)
    return logs.assign(run=run + seed * 10**6, sex=np.where(run % 2, "F", "M"))


def returns_of(logs, reward):
    """Return each episode's discounted return, computed by pandas."""
    discounted = logs[reward] * 0.5 ** logs.groupby("run").cumcount()
    return discounted.groupby(logs["run"]).sum()


def bernstein_width(values, span, delta):
    """Return the width of Maurer and Pontil's bound."""
    evidence = np.log(2 / delta)
    count = len(values)
    return values.std() * np.sqrt(2 * evidence / count) + 7 * span * evidence / (3 * (count - 1))


def test_episodes_discounts_other_rewards_and_groups_agree_with_pandas():
    constraint = '(J_cost - 1.1 * J_logged_cost) | [sex == "F"] <= 0'
    old = journeys(0)
    new = journeys(1)
    report = sj.Monitor(policy=policy_for(old, constraint, **EPISODES)).update(new)
    watched, baseline = report.constraints[0].measures
    of_old = returns_of(old.query("sex == 'F'"), "cost")
    assert (report.rows, report.counted, watched["rows"]) == (1000, "episodes", 500)
    assert watched["mean"] == pytest.approx(returns_of(new.query("sex == 'F'"), "cost").mean())
    assert (baseline["rows"], baseline["mean"]) == (500, pytest.approx(of_old.mean()))
    assert baseline["half_width"] == pytest.approx(bernstein_width(of_old, 1.875, 0.05 / 4))
    assert report.constraints[0].guarantee == "exact"


@pytest.mark.parametrize(
    ("widths", "verdict"), [(-2, "broken"), (-0.8, "unproven"), (0.8, "unproven"), (2, "holds")]
)
def test_a_verdict_needs_a_return_outside_the_baselines_interval(widths, verdict):
    old = offers(0, 300)
    width = bernstein_width(old["sale"], 1, 0.05 / 4)
    new = pd.DataFrame({"sale": np.full(5000, old["sale"].mean() + widths * width), "cost": 0})
    assert sj.Monitor(policy=policy_for(old), unit=False).update(new).verdict == verdict


def test_the_bets_get_half_of_delta_and_all_the_rows():
    """They are the bets on a plain limit at the interval's end, with half of delta."""
    old = offers(0)
    limit = old["sale"].mean() - bernstein_width(old["sale"], 1, 0.05 / 4)
    monitor = sj.Monitor(["J >= J_logged", f"J >= {limit}"], [0.05, 0.025], policy=policy_for(old))
    _, (with_baseline, with_limit) = monitor.update(offers(1, chances=(0.3, 0.3))).course[-1]
    assert with_baseline[1] == pytest.approx(with_limit[1], rel=1e-3)


def test_false_alarms_stay_within_delta_although_the_baseline_is_noisy():
    """The policy earns exactly what the logging policy did. Each run has its own logs."""
    runs = 200
    rng = np.random.default_rng(0)
    old = rng.random((runs, 200)) < 0.4
    half_widths = np.array(
        [Baseline(200, 0, sd, Support(0, 1)).half_width(0.05 / 4) for sd in old.std(axis=1, ddof=1)]
    )
    new = (rng.random((runs, 5000)) < 0.4).astype(float)

    def share_of_alarms(allowances):
        terms = np.arange(runs)[:, None]
        ends = np.array([0.0, 1.0])[:, None, None] + 0 * terms
        thresholds = np.full((2, runs), np.log(2 / 0.05))
        slopes = -np.ones((runs, 1))
        inequalities = Inequalities(terms, slopes, old.mean(axis=1), ends, thresholds, allowances)
        bets = play(inequalities, Bets.start(inequalities), new, np.ones(new.shape, bool))
        return np.mean(bets.alarms > 0)

    assert share_of_alarms(half_widths) <= 0.05 < share_of_alarms(0.0)


def test_flags_give_the_same_episodes_as_identifiers():
    def flagged(logs):
        logs = logs.sort_values("run", kind="stable")
        return logs.assign(done=~logs["run"].duplicated(keep="last")).drop(columns="run")

    policy = policy_for(flagged(journeys(0)), terminal="done", horizon=4, gamma=0.5)
    new = flagged(journeys(1))
    watched, _ = sj.Monitor(policy=policy).update(new).constraints[0].measures
    assert watched["mean"] == pytest.approx(returns_of(journeys(1), "sale").mean())
    with pytest.raises(sj.InputError, match="unfinished"):
        sj.Monitor(policy=policy).update(pd.concat([new, new[:1].assign(done=False)]))
    with pytest.raises(sj.InputError, match="began with another unit"):
        sj.Monitor(policy=policy, unit="age").update(new)


@pytest.mark.parametrize("logging", ["uniform", {"card": 0.52, "loan": 0.48}])
def test_a_fixed_actions_baseline_is_the_mean_of_its_rows(logging):
    old = offers(0)
    constraint = 'J >= J_always("card")'
    policy = policy_for(old, logging=logging)
    report = sj.Monitor(constraint, policy=policy).update(offers(1, chances=(0.1, 0.1)))
    (watched,) = report.constraints
    assert (watched.constraint, watched.verdict) == (constraint, "broken")
    assert watched.measures[1]["name"] == 'J_always("card")'
    assert watched.measures[1]["mean"] == pytest.approx(old.query("offer == 'card'")["sale"].mean())


def test_a_fixed_action_is_read_as_the_parser_reads_it():
    old = offers(0)
    policy = policy_for(old)
    text = "J_cost <= J_always_cost( 'card' ) + J_always_cost(\"card\") / 10"
    (watched,) = sj.Monitor(text, policy=policy).update(offers(1)).constraints
    _, baseline = watched.measures
    assert (watched.constraint, baseline["name"]) == (text, 'J_always_cost("card")')
    assert baseline["mean"] == pytest.approx(old.query("offer == 'card'")["cost"].mean())
    with pytest.raises(sj.InputError, match="text goes in quotes"):
        sj.Monitor("J >= J_always(card)", policy=policy).update(offers(1))


def test_a_fixed_action_has_no_baseline_if_its_probability_varied():
    old = offers(0).assign(p_card=lambda logs: logs["age"] / 100)
    policy = policy_for(old.assign(p_loan=1 - old["p_card"]), logging="p_{action}")
    with pytest.raises(sj.InputError, match="same probability in every row"):
        sj.Monitor('J >= J_always("card")', policy=policy).update(offers(1))


def test_no_baseline_gives_away_a_few_people():
    old = offers(0).assign(sex="F")
    old.loc[:2, "sex"] = "M"
    policy = policy_for(old, IN_GROUP)
    assert {tuple(baseline["group"]) for baseline in policy.certificate["baselines"]} == {()}
    with pytest.raises(sj.InputError, match="a few people"):
        sj.Monitor(policy=policy).update(offers(1))


def test_units_count_once_in_the_baseline_and_in_the_monitor():
    old = offers(0)
    policy = policy_for(old, units=np.arange(3000) // 3)
    with pytest.raises(sj.InputError, match="certified on units"):
        sj.Monitor(policy=policy)
    report = sj.Monitor(policy=policy, unit="home").update(offers(1).assign(home=old.index // 2))
    assert [measure["rows"] for measure in report.constraints[0].measures] == [1500, 1000]


@pytest.mark.parametrize(
    ("constraint", "change", "message"),
    [
        ("J >= 0", {"sale": 2}, "certified for rewards from 0 to 1"),
        ("J >= 0", {"sale": np.nan}, "'sale' has no value"),
        ("J >= 0", {"run": 1}, "over the horizon"),
        ("J | [age > 40] >= 0", {}, "fixed at its episode's start"),
        ("J | [sale > 0] >= 0", {}, "fixed before the first action"),
        (IN_GROUP, {}, "groups that were certified"),
        ('J >= J_always("card")', {}, "of a bandit"),
        ("J_logged >= 0.1", {}, "no new logs could change"),
        ("J * J_logged >= 0.1", {}, "not linear"),
        ("J >= weighted(J_logged, age)", {}, "only plain means"),
    ],
)
def test_what_cannot_be_watched_is_refused(constraint, change, message):
    monitor = sj.Monitor(constraint, policy=policy_for(journeys(0, 50), **EPISODES))
    with pytest.raises(sj.InputError, match=message):
        monitor.update(journeys(1, 50).assign(**change))
    assert monitor.report.batches == 0


def test_an_episode_counts_once_also_after_a_pickle(tmp_path):
    policy = policy_for(journeys(0), **EPISODES)
    monitor = sj.Monitor(policy=policy, state=tmp_path / "state.json")
    monitor.update(journeys(1))
    monitor = pickle.loads(pickle.dumps(monitor))
    with pytest.raises(sj.InputError, match="fed before"):
        monitor.update(journeys(1))
    continued = journeys(2).replace({"run": {2 * 10**6: 10**6}})
    with pytest.raises(sj.InputError, match="episodes that an earlier batch had"):
        monitor.update(continued)
    assert monitor.update(continued, allow_repeat=True).rows == 2000

    another = sj.Monitor(policy=policy_for(journeys(3), **EPISODES), state=tmp_path / "state.json")
    with pytest.raises(sj.InputError, match="other settings: its policy"):
        another.update(journeys(4))


def test_a_released_policy_is_watched_against_a_number(tmp_path):
    sales = pd.DataFrame({"even_sale": offers(0)["sale"]})
    sales.to_csv(tmp_path / "new.csv", index=False)
    policy = RELEASED / "0.2.0" / "policies" / "uniform.json"
    command = ["monitor", policy, tmp_path / "new.csv", "--state", tmp_path / "state.json"]
    refused = seldojax(*command)
    assert refused.status == 2
    assert "with a number in its place" in refused.err
    assert seldojax(*command, "--constraint", "J >= 0.5").status == 4


def test_a_monitor_takes_a_model_or_a_policy_and_not_both():
    policy = policy_for(offers(0))
    with pytest.raises(sj.InputError, match="or else policy="):
        sj.Monitor(policy)
    with pytest.raises(sj.InputError, match="takes only"):
        sj.Monitor(policy=policy, task="regression")
    with pytest.raises(sj.InputError, match="solution of improve"):
        sj.Monitor(policy="policy.json")


def test_names_mean_the_same_returns_as_in_improve():
    rewards = Rewards.of("sale", (0, 1), {"cost": (0, 1)}, gamma=1, horizon=1)
    for name, named in returns_by_name(rewards.names).items():
        (constraint,) = read_returns(f"{name} >= 0", {"x": [0]}, rewards, ())
        wanted = return_of(constraint.measures[0])
        assert rewards.names[wanted.column] == named.reward
        assert wanted.is_logged == (named.policy == "logged")


@pytest.mark.slow
def test_the_command_watches_a_certified_policy_until_it_fails(tmp_path):
    result = certified_offers()
    policy = result.solution
    assert policy.certificate["baselines"][0]["mean"] == pytest.approx(float(result.returns.logged))
    sj.save_policy(policy, tmp_path / "policy.json")

    def feed(seed, chances, *options):
        offers(seed, policy=policy, chances=chances).to_csv(tmp_path / "new.csv", index=False)
        files = [tmp_path / "policy.json", tmp_path / "new.csv"]
        return seldojax("monitor", *files, "--state", tmp_path / "state.json", *options)

    first = feed(1, (0.2, 0.6), "--json")
    assert (first.status, json.loads(first.out)["verdict"]) == (0, "holds")
    second = feed(2, (0.2, 0.2), "--plot", tmp_path / "course.png")
    assert second.status == 4
    assert "J_logged comes from the certified logs" in second.out
    assert (tmp_path / "course.png").exists()
