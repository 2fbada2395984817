"""These tests feed a monitor labels that come late, and compare its counts with pandas'."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import released_code_0_2 as code
from commands import seldojax
from folders import RELEASED
from matplotlib.figure import Figure

import seldojax as sj
from seldojax.plots import plot_monitor

pytestmark = pytest.mark.usefixtures("unoptimised")

START = pd.Timestamp("2025-01-01")
BOTH = ["demographic_parity(sex) <= 0.2", "ACC >= 0.75"]
DATES = {"decision_date": "decided", "outcome_days": 20}
MODEL = RELEASED / "0.2.0" / "models" / "linear.json"


def loans(seed=0, rows=3000, accuracy=0.85):
    """Return 60 days of decisions. An error is known within 20 days, and the rest after 20."""
    rng = np.random.default_rng(seed)
    day = np.sort(rng.integers(60, size=rows))
    approved = rng.integers(2, size=rows)
    is_right = rng.random(rows) < accuracy
    return pd.DataFrame(
        {
            "day": day,
            "decided": START + pd.to_timedelta(day, "D"),
            "sex": rng.choice(["F", "M"], rows),
            "p": approved,
            "y": np.where(is_right, approved, 1 - approved).astype(float),
            "known": day + np.where(is_right, 20, rng.integers(20, size=rows)),
        }
    )


def on_day(table, today):
    """Return the rows so far, with the labels that are known."""
    so_far = table.assign(y=table["y"].where(table["known"] <= today))[table["day"] <= today]
    return so_far.drop(columns=["day", "known"])


def watch(constraints=BOTH, **options):
    return sj.Monitor(constraints, task="classification", prediction="p", target="y", **options)


def assert_counts(report, decided, labelled):
    parity, accuracy = report.constraints
    women = decided[decided["sex"] == "F"]
    assert (report.rows, parity.labelled_rows) == (len(decided), None)
    assert parity.measures[0]["rows"] == len(women)
    assert parity.measures[0]["mean"] == pytest.approx(women["p"].mean())
    assert accuracy.labelled_rows == accuracy.measures[0]["rows"] == len(labelled)
    if len(labelled):
        assert accuracy.measure["value"] == pytest.approx((labelled["p"] == labelled["y"]).mean())


@pytest.mark.parametrize("seed", range(2))
def test_each_row_counts_once_however_often_it_is_sent(seed, tmp_path):
    table = loans(seed)
    monitor = watch(**DATES, state=tmp_path / "state.json" if seed else None)
    for today in [5, *np.sort(np.random.default_rng(seed).integers(25, 59, 4)), 59, 59]:
        report = monitor.update(on_day(table, today).sample(frac=1, random_state=today))
        assert_counts(report, table[table["day"] <= today], table[table["day"] < today - 20])
        monitor = pickle.loads(pickle.dumps(monitor))
    assert report.verdicts == ("holds", "holds")
    assert_counts(monitor.update(on_day(table, 99), as_of="2025-06-01"), table, table)


def test_provisional_labels_are_ignored_and_an_alarm_stays_where_it_was_raised():
    table = loans(accuracy=0.5)
    monitor = watch(**DATES)
    for today in (10, 40, 59):
        report = monitor.update(on_day(table, today).fillna(1.0))
    assert_counts(report, table, table[table["day"] < 39])
    assert report.constraints[1].broken_at == np.sum(table["day"] <= 40)
    assert len(plot_monitor(report, Figure()).axes) == 4


@pytest.mark.parametrize("fault", ["some have no label", "some that came before are missing"])
def test_a_cohort_that_is_due_but_incomplete_holds_back_the_later_ones(fault):
    table = loans()
    monitor = watch(**DATES)
    monitor.update(on_day(table, 15))
    batch = on_day(table, 59)
    row = table.index[table["day"] == 9][0]
    batch.loc[row, "y"] = np.nan
    report = monitor.update(batch if "label" in fault else batch.drop(row))
    assert_counts(report, table, table[table["day"] < 9])
    assert f"2025-01-10, but {fault}" in report.reason
    assert_counts(monitor.update(on_day(table, 59)), table, table[table["day"] < 39])


def test_a_unit_counts_once_for_each_kind_of_constraint_by_its_first_day():
    table = loans()
    table["person"] = np.arange(len(table)) % 1000
    monitor = watch(**DATES, unit="person")
    for today in (10, 35, 59):
        report = monitor.update(on_day(table, today))
    first = table.head(1000)
    accuracy = report.constraints[1]
    assert (report.rows, accuracy.labelled_rows) == (1000, 1000)
    assert accuracy.measure["value"] == pytest.approx((first["p"] == first["y"]).mean())


def test_without_dates_a_batch_has_all_its_labels_or_none():
    first, second, third = (loans(seed)[["sex", "p", "y"]] for seed in range(3))
    monitor = watch()
    monitor.update(first)
    report = monitor.update(second.drop(columns="y"))
    assert_counts(report, pd.concat([first, second]), first)
    with pytest.raises(sj.InputError, match=r"not typical.*decision_date= and outcome_days="):
        monitor.update(third.assign(y=third["y"].where(third["y"] == 0)))
    for again in (first, second, second.assign(y=np.nan)):
        with pytest.raises(sj.InputError, match=r"fed before.*decision_date="):
            monitor.update(again)
    report = monitor.update(third)
    assert_counts(report, pd.concat([first, second, third]), pd.concat([first, third]))
    assert watch(BOTH[0]).update(on_day(loans(), 59)).verdict == "holds"


def test_whatever_reads_the_target_waits_for_it():
    def missed(theta, data):
        return (data["y"] > data["p"]) * 1.0

    def approved(theta, data):
        return data["p"] * 1.0

    measures = {each.__name__: sj.measure(each, range=(0, 1)) for each in (missed, approved)}
    texts = ["PR | [y == 1] >= 0.5", "missed <= 0.5", "approved <= 0.9", 'PR | [sex != "y"] <= 0.9']
    table = loans()
    report = watch(texts, measures=measures, **DATES).update(on_day(table, 30))
    complete = np.sum(table["day"] < 10)
    assert [each.labelled_rows for each in report.constraints] == [complete, complete, None, None]


def test_labels_of_text_and_dates_with_a_time_zone():
    table = loans()
    words = {0: "refused", 1: "repaid"}
    monitor = watch(**DATES)
    for today in (3, 59):
        batch = on_day(table, today)
        hours = np.where(batch.index % 2, "T01:00:00-08:00", "T23:00:00-08:00")
        batch["decided"] = batch["decided"].dt.strftime("%Y-%m-%d") + hours
        batch = batch.assign(p=batch["p"].map(words), y=batch["y"].map(words).fillna(""))
        report = monitor.update(batch.to_dict("list"))
    assert_counts(report, table, table[table["day"] < 39])


def test_a_regressions_placeholder_is_not_checked_against_its_range():
    table = loans().assign(p=lambda t: t["p"] + 100.0, y=lambda t: t["y"] + 100)
    options = {"task": "regression", "prediction": "p", "target": "y", "error_range": (-1, 1)}
    report = sj.Monitor("Mean_Squared_Error <= 0.3", **options, **DATES).update(on_day(table, 59))
    complete = table[table["day"] < 39]
    expected = np.mean((complete["p"] - complete["y"]) ** 2)
    assert report.constraints[0].measure["value"] == pytest.approx(expected)


def test_the_public_state_has_no_date_and_no_step_of_a_few_labels(tmp_path):
    table = loans()
    table = table[(table["day"] != 10) | ~table["day"].duplicated()]
    monitor = watch(**DATES, state=tmp_path / "state.json", secret="a long random text")
    for today in (30, 31, 40):
        report = monitor.update(on_day(table, today))
    before, one_more, later = (figures[1] for _, figures in report.course)
    assert before == one_more != later
    assert "2025-" in report.reason
    assert "2025-" not in (tmp_path / "state.json").read_text()


def test_bad_settings_and_dates_are_refused(tmp_path):
    batch = on_day(loans(), 30)
    with pytest.raises(sj.InputError, match="together"):
        watch(decision_date="decided")
    with pytest.raises(sj.InputError, match="as_of is for labels that come late"):
        watch().update(batch, as_of="2025-06-01")
    monitor = watch(**DATES, state=tmp_path / "state.json")
    for changed, as_of, message in [
        (batch, "2025-01-05", "has a later decision"),
        (batch, "soon", "must be a date"),
        (batch.assign(decided=batch["decided"].shift()), None, "no date in row 0"),
        (batch.assign(decided="03/04/2025"), None, "ambiguous.*2021-01-31$"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            monitor.update(changed, as_of=as_of)
    monitor.update(batch)
    with pytest.raises(sj.InputError, match="its decision_date is"):
        watch(state=tmp_path / "state.json").update(batch)


def test_a_released_state_goes_on_with_dates(tmp_path):
    state = shutil.copy(RELEASED / "0.2.0" / "monitors" / "command_linear.json", tmp_path)
    earlier = sj.Monitor("PR <= 1", task="classification", prediction="p", state=state).report
    table = code.applicants(400, 99).drop(columns="person_id")
    table.to_csv(tmp_path / "new.csv", index=False)
    dates = ["--decision-date", "applied", "--outcome-days", "90", "--json"]
    for _ in range(2):
        ended = seldojax("monitor", MODEL, tmp_path / "new.csv", "--state", state, *dates)
        assert ended.status in (0, 4), ended.err
        assert json.loads(ended.out)["rows"] == earlier.rows + 400


def test_the_command_asks_for_its_own_options_and_notes_a_blank_feature(tmp_path):
    table = code.applicants(1200, 99).drop(columns="person_id")
    day = np.arange(len(table)) // 20
    table["decided"] = START + pd.to_timedelta(day, "D")
    table["repaid"] = table["repaid"].where(day < 39)
    is_lost = (day >= 50) & (np.arange(len(table)) % 2 == 0)
    table["income"] = table["income"].mask(is_lost)
    table["region"] = table["region"].mask(is_lost, "atlantis")

    def command(rows, *options):
        rows.to_csv(tmp_path / "new.csv", index=False)
        constraints = [word for text in BOTH for word in ("--constraint", text)]
        files = [MODEL, tmp_path / "new.csv", "--state", tmp_path / "state.json"]
        return seldojax("monitor", *files, *constraints, *options)

    dates = ["--decision-date", "decided", "--outcome-days", "20"]
    assert "--decision-date COL and --outcome-days N" in command(table).err
    assert "--as-of must be a date" in command(table, *dates, "--as-of", "soon").err
    error = command(table, *dates, "--constraint", "PR | [prediction > 0] <= 1").err
    assert ("no column 'prediction'" in error, "prediction 0" in error) == (True, False)

    assert "at fitting" not in command(table[day < 50], *dates).out
    report = json.loads(command(table, *dates, "--json").out)
    assert (report["rows"], report["constraints"][1]["labelled_rows"]) == (1200, 39 * 20)
    income, region = (note for note in report["notes"] if "at fitting" in note)
    assert income == "Column 'income' has no value in 50% of the new rows, against 0% at fitting."
    assert "'region' has a rare or new category in 5" in region

    due = [*dates, "--as-of", "2025-03-10"]
    assert "never come, pass --allow-missing-labels" in command(table, *due).out
    assert "pass --allow-removed-rows" in command(table.drop(39 * 20), *due).out
    allowances = ["--allow-missing-labels", "--allow-removed-rows", "--json"]
    _, accuracy = json.loads(command(table.drop(39 * 20), *due, *allowances).out)["constraints"]
    assert (accuracy["labelled_rows"], accuracy["unlabelled_rows"]) == (39 * 20, 9 * 20 - 1)


def dated_monitor():
    columns = {"prediction": "p", "target": "y", "decision_date": "day", "classes": [0, 1]}
    return sj.Monitor("ACC >= 0.8", task="classification", outcome_days=30, **columns)


def test_an_incomplete_cohort_still_holds_back_the_others_once_it_is_left_out():
    rows = pd.DataFrame({"day": np.repeat(["2025-01-01", "2025-01-02"], 20), "p": 1, "y": 1.0})
    monitor = dated_monitor()
    for batch in (rows.assign(y=[np.nan] + [1] * 39), rows[20:]):
        assert monitor.update(batch, as_of="2025-06-01").constraints[0].labelled_rows == 0
    assert monitor.update(rows, as_of="2025-06-01").constraints[0].labelled_rows == 40


def test_a_mistyped_year_makes_no_outcome_due():
    rows = pd.DataFrame({"day": ["2052-01-05"] + ["2025-01-05"] * 200, "p": 1, "y": 1})
    assert dated_monitor().update(rows).constraints[0].labelled_rows == 0


def test_a_corrected_date_blocks_only_until_the_user_explains_it():
    rows = pd.DataFrame({"day": ["2015-01-05"] + ["2025-01-05"] * 200, "p": 1, "y": np.nan})
    monitor = dated_monitor()
    assert "pass as_of=" in monitor.update(rows).reason
    corrected = rows.assign(day="2025-01-05", y=1)
    report = monitor.update(corrected, as_of="2025-06-01")
    assert (report.constraints[0].labelled_rows, "allow_removed_rows" in report.reason) == (0, True)
    report = monitor.update(corrected, as_of="2025-06-01", allow_removed_rows=True)
    assert report.constraints[0].labelled_rows == 201
    later = corrected.assign(day="2025-01-06")[:20]
    assert monitor.update(later, as_of="2025-06-01").constraints[0].labelled_rows == 221


def test_a_cohort_counts_once_with_the_labels_that_never_came(tmp_path):
    table = loans(accuracy=0.9)
    is_lost = table.index % 50 == 0
    table["y"] = table["y"].mask(is_lost)
    monitor = watch(**DATES, state=tmp_path / "state.json")
    assert "allow_missing_labels=True" in monitor.update(on_day(table, 30)).reason
    for today in (30, 59, 59):
        report = monitor.update(on_day(table, today), allow_missing_labels=True)
        is_due = table["day"] < today - 20
        assert_counts(report, table[table["day"] <= today], table[is_due & ~is_lost])
        assert report.constraints[1].unlabelled_rows == np.sum(is_due & is_lost)
    assert report.verdicts == ("holds", "holds")
    assert monitor.update(on_day(table.fillna(0.0), 59)).constraints == report.constraints
