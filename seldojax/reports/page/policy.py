"""This module writes the sections of a policy's page, from its certificate alone.

The page calls the logging policy "the previous policy", and a bandit's episodes "cases".
"""

from collections.abc import Iterator

from seldojax.algorithm.results.withholding import WHY_WITHHELD
from seldojax.constraints.reading import Reading
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.reports.page.markup import Html, document, table, tag
from seldojax.reports.page.policy_wording import average_in_words, policy_promise_in_words
from seldojax.reports.page.shared import (
    WHAT_A_UNIT_IS,
    box_of_promise,
    list_of_assumptions,
    rows_in_words,
    table_of_facts,
)
from seldojax.reports.page.wording import Promise, capitalised, number, quoted
from seldojax.reports.policy_schema import PolicyCertificate
from seldojax.reports.schema import ConstraintJson


def page_of_policy(certificate: PolicyCertificate) -> str:
    """Return the whole page for a policy's certificate from any release."""
    title = f"Certificate for a policy that aims to raise {quoted(_main_reward(certificate))}"
    sections = [
        *_promises(certificate),
        *_earnings(certificate),
        *list_of_assumptions(_assumptions(certificate)),
        *_record(certificate),
    ]
    return document(title, sections)


def _main_reward(certificate: PolicyCertificate) -> str:
    """Return the name of the column whose return the search maximised."""
    return next(iter(certificate["reward_ranges"]))


def _cases(certificate: PolicyCertificate) -> str:
    """Return the page's word for the episodes."""
    return "cases" if certificate["horizon"] == 1 else "episodes"


def _rests_on_a_few(certificate: PolicyCertificate) -> bool:
    """Return whether the importance weights leave so few episodes that estimates describe them."""
    return (certificate["effective_sample_size"] or 0) < LEAST_ROWS_TO_NAME


def _promises(certificate: PolicyCertificate) -> Iterator[Html]:
    """Yield the section that states each promise, and what a promise means."""
    constraints = certificate["constraints"]
    yield tag("h2", "The promises" if len(constraints) > 1 else "The promise")
    for constraint in constraints:
        promise = policy_promise_in_words(constraint["constraint"], certificate)
        figures = _sentences_on_figures(promise, constraint, certificate)
        yield box_of_promise(constraint, promise, figures, "policy")

    cases = _cases(certificate)
    tested = certificate.get("safety_episodes")
    count = f"{tested:,} " if tested else ""
    yield tag(
        "p",
        "A policy chooses an action from what is known at the time. This one was learnt from logs"
        f" of the previous policy, and passed a statistical test on {count}{cases} that were set"
        f" aside meanwhile. A promise is about averages over {cases} like those, not about any"
        " single one.",
    )
    yield tag("p", " ".join(_sentences_on_terms(certificate)), css_class="note")


def _sentences_on_terms(certificate: PolicyCertificate) -> Iterator[str]:
    """Explain units, episodes, the discount, and the names in a constraint's original text."""
    if certificate.get("units"):
        yield WHAT_A_UNIT_IS
    if certificate["horizon"] > 1:
        yield f"An episode is a series of at most {certificate['horizon']:,} steps."
        if certificate["gamma"] < 1:
            gamma = number(certificate["gamma"], exactly=True)
            yield f"In a discounted total, each step counts {gamma} times as much as the last."
    average = average_in_words(_main_reward(certificate), certificate)
    yield (
        f"In a rule, {quoted('J')} is {average} under this policy, and {quoted('J_logged')} is that"
        " under the previous policy."
    )


def _sentences_on_figures(
    promise: Promise, constraint: ConstraintJson, certificate: PolicyCertificate
) -> list[str]:
    """Say what the test showed of one promise, in its own terms, if that may be shown."""
    # A certificate from before seldojax 0.3.0 does not say whether a condition's group is small.
    may_be_small = "|" in constraint["constraint"]
    if constraint.get("withheld", may_be_small) or _rests_on_a_few(certificate):
        return ["Its figures in the test are withheld.", WHY_WITHHELD]
    if "measure" in constraint:
        figure = promise.figure(Reading(**constraint["measure"]))
    else:
        figure = promise.figure_from_g(constraint["estimate"])
    return [] if figure is None else [f"In the test the estimate was {figure}."]


def _earnings(certificate: PolicyCertificate) -> Iterator[Html]:
    """Yield the section that compares the two policies' returns."""
    yield tag("h2", "What it is expected to earn")
    estimated = certificate["estimated_return"]
    logged = certificate["logged_return"]
    if estimated is None or logged is None or _rests_on_a_few(certificate):
        yield tag("p", f"These figures are withheld. {WHY_WITHHELD}")
        return
    average = capitalised(average_in_words(_main_reward(certificate), certificate))
    yield table(
        ["", "This policy (estimated)", "The previous policy (measured)"],
        [[average, number(estimated), number(logged)]],
    )
    cases = _cases(certificate)
    yield tag(
        "p",
        f"This policy was not tried out. Its figure comes from the logged {cases}, each of which"
        " counts for more if this policy would more often have acted as the logs did. That is"
        f" about as precise as a trial with {certificate['effective_sample_size']:,.0f} {cases}."
        " The same test chose among several policies, so the estimate may be a little too high."
        " Only the promise is certified.",
    )


def _assumptions(certificate: PolicyCertificate) -> Iterator[str]:
    """Yield what must be true of the logs, and of how the policy is used."""
    cases = _cases(certificate)
    if certificate.get("units"):
        yield "The units are independent. The promise is about units, each of which counts once."
    else:
        yield f"The {cases} are independent: none is in the logs twice, and none affects another."
    yield (
        f"New {cases} come from the same population as these did, and respond to each action as"
        " these did."
    )
    yield (
        "The previous policy, also called the logging policy, really drew its actions at random,"
        f" with the probabilities that were given for it. {certificate['assumption']}"
    ).strip()
    for reward, (low, high) in certificate["reward_ranges"].items():
        ends = f"{number(low, exactly=True)} to {number(high, exactly=True)}"
        yield f"Every value of {quoted(reward)} lies from {ends}."
    if certificate["horizon"] > 1:
        yield "Every logged episode is complete: it had really ended where its log does."
    yield (
        "This was the only try on these logs. Trying again with another seed, model or limit until"
        " one passes would void the promise."
    )
    yield "Each action is drawn as predict draws it, and is not replaced by the likeliest one."
    for constraint in certificate["constraints"]:
        if constraint["guarantee"] != "exact":
            yield (
                f"The test of {constraint['constraint']} is approximate. For policies, such a test"
                " often passes one that breaks its promise."
            )


def _record(certificate: PolicyCertificate) -> Iterator[Html]:
    """Yield the section on when and how the policy was made."""
    cases = _cases(certificate)
    has_steps = certificate["horizon"] > 1
    made_by = None
    if "version" in certificate:
        made_by = f"seldojax {certificate['version']}, seed {certificate['seed']}"
    all_cases = rows_in_words(certificate["episodes"], certificate.get("units"))
    facts = {
        "Date": certificate.get("date"),
        "What it chooses": certificate.get("action"),
        "Columns it was given": ", ".join(certificate.get("features", ())),
        f"{capitalised(cases)} in all": all_cases,
        "Steps in all": f"{certificate['rows']:,}" if has_steps else None,
        f"{capitalised(cases)} in the test": rows_in_words(
            certificate.get("safety_episodes"), None
        ),
        "Made by": made_by,
    }
    yield from table_of_facts(facts)
