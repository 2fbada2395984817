"""This module writes a model's page, and those of its sections that are about the model as a whole.

The page calls the safety rows "test rows", a constraint a "promise", and the unconstrained model
"without the promise", since its reader is not expected to know our terms.
"""

from collections.abc import Iterator
from typing import Literal

from seldojax.algorithm.results.withholding import WHY_WITHHELD, WITHHELD
from seldojax.constraints.reading import Reading
from seldojax.reports import model_facts
from seldojax.reports.page.constraint_notes import notes_on_rule
from seldojax.reports.page.groups import other_measures, rates_by_group
from seldojax.reports.page.markup import Html, document, table, tag
from seldojax.reports.page.performance import (
    blanks_section,
    class_counts_section,
    errors_section,
    performance_section,
)
from seldojax.reports.page.shared import (
    WHAT_A_UNIT_IS,
    box_of_promise,
    list_of_assumptions,
    rows_in_words,
    table_of_facts,
)
from seldojax.reports.page.wording import (
    PERCENT,
    PERCENTAGE_POINTS,
    Promise,
    capitalised,
    number,
    promise_in_words,
    quoted,
)
from seldojax.reports.schema import Certificate, ConstraintJson
from seldojax.reports.small_groups import without_small_groups

# The page lists these for a certificate of release 0.1.0, which records no assumptions.
_DEFAULT_ASSUMPTIONS = (
    "The rows are independent: no person or case is in the table twice.",
    "New rows come from the same population as these did.",
    "This was the only try on these rows.",
    "The predictions are used as the model gives them, with no other threshold or rule.",
)


def page_of_model(certificate: Certificate) -> str:
    """Return the whole page for a model's certificate from any release."""
    certificate = without_small_groups(certificate)
    title = f"Certificate for a model that predicts {quoted(certificate['target'])}"
    return document(title, _sections(certificate))


def _sections(certificate: Certificate) -> Iterator[Html]:
    """Yield the page's sections in order."""
    compares_groups = bool(certificate.get("comparisons"))
    yield from _promises(certificate)
    if compares_groups:
        yield from rates_by_group(certificate)
    yield from _price(certificate)
    if compares_groups:
        yield from other_measures(certificate)
    if "comparisons" not in certificate:
        yield from _groups_not_recorded()
    yield from _performance(certificate)
    if "blanks" in certificate:
        yield from blanks_section(certificate["blanks"])
    yield from list_of_assumptions(certificate.get("assumptions", _DEFAULT_ASSUMPTIONS))
    yield from _record(certificate)


def _promises(certificate: Certificate) -> Iterator[Html]:
    """Yield the section that states each promise, and what a promise means."""
    constraints = certificate["constraints"]
    yield tag("h2", "The promises" if len(constraints) > 1 else "The promise")
    for constraint in constraints:
        promise = promise_in_words(constraint["constraint"], certificate)
        figures = _sentences_on_figures(promise, constraint)
        notes = notes_on_rule(constraint["constraint"], promise, certificate)
        yield box_of_promise(constraint, promise, figures, "model", notes)

    tested = certificate.get("safety_rows")
    rows = f"{tested:,} rows" if tested else "rows"
    yield tag(
        "p",
        f"The model passed a statistical test on {rows} that were set aside while it was fitted. A"
        " promise is about averages over people or cases like those, not about any single one. ",
        f"{quoted('Without the promise')} means the same kind of model, fitted to the same rows"
        " with no limits.",
    )
    if certificate.get("units"):
        yield tag("p", WHAT_A_UNIT_IS)
    if certificate["constant"]:
        yield tag("p", tag("strong", "This model gave every test row the same answer."))
    for sentence in model_facts.sentences_on_unused_classes(certificate, quoted):
        yield tag("p", tag("strong", sentence))


def _sentences_on_figures(promise: Promise, constraint: ConstraintJson) -> list[str]:
    """Say what the test rows showed of one promise, in its own terms, if that is known."""
    if constraint.get("withheld"):
        return ["Its figures on the test rows are withheld.", WHY_WITHHELD]

    def figure(key: Literal["measure", "measure_per_row", "unconstrained_measure"]) -> str | None:
        reading = constraint.get(key)
        return promise.figure(Reading(**reading)) if reading else None

    if "measure" in constraint:
        certified = figure("measure")
        unconstrained = figure("unconstrained_measure")
    else:
        certified = promise.figure_from_g(constraint["estimate"])
        unconstrained = promise.figure_from_g(constraint["unconstrained_estimate"])
    if certified is None:
        return []
    per_row = figure("measure_per_row")
    if per_row is not None:
        certified += f" with each unit counted once, as in the promise, and {per_row} per row"
    return [
        f"On the test rows the figure was {certified}.",
        f"Without the promise it was {unconstrained or number(None)}.",
    ]


def _price(certificate: Certificate) -> Iterator[Html]:
    """Yield the section that compares the model's score with the unconstrained model's."""
    certified = certificate["score"]
    unconstrained = certificate["unconstrained_score"]
    has_labels = certificate.get("safety_has_labels", True)
    rows = "the test rows" if has_labels else "the rows that it was fitted to"
    weighting = ""
    if "weighted" in certificate["score_name"]:
        weighting = ", with each row counted by its weight"
    if certificate["task"] == "classification":
        sentences = list(_sentences_on_accuracy(certified, unconstrained, rows, weighting))
        sentences.extend(_sentences_on_mean_cost(certificate))
    else:
        sentences = list(_sentences_on_error(certified, unconstrained, rows, weighting))
    if not has_labels:
        sentences.append(
            "The true answers for the test rows were not known, and the model may do a little worse"
            " on new rows than on these."
        )
    yield tag("h2", "The price in accuracy")
    yield tag("p", " ".join(sentences))
    if "constant_score" in certificate:
        yield from _beside_a_constant(certificate)


def _beside_a_constant(certificate: Certificate) -> Iterator[Html]:
    """Yield a table of both models' figures and the best constant's, with what they mean."""
    scores = [
        certificate["score"],
        certificate["unconstrained_score"],
        certificate["constant_score"],
    ]
    notes = [
        "A constant gives everyone the same answer.",
        *model_facts.sentences_on_constant(certificate, quoted),
    ]
    if certificate["task"] == "classification":
        cells = [["Accuracy", *(number(score, PERCENT) for score in scores)]]
        notes.append(
            "An answer's precision is how often it is right when it is given. Its recall is how"
            " often it is given when it is the right one."
        )
    else:
        cells = [["Typical error", *(number(_root(score)) for score in scores)]]

    rows = list(model_facts.rows_on_decisions(certificate, quoted))
    for row in rows:
        figures = [
            WITHHELD if withheld else number(value, PERCENT if row.is_share else "")
            for value, withheld in zip(row.values, row.withheld, strict=True)
        ]
        cells.append([capitalised(row.name), *figures])
    if any(any(row.withheld) for row in rows):
        notes.append(WHY_WITHHELD)
    yield table(["", "This model", "Without the promise", "The best constant"], cells)
    yield tag("p", " ".join(notes), css_class="note")


def _performance(certificate: Certificate) -> Iterator[Html]:
    """Yield the section on how well the model predicts each group, if that was recorded."""
    if not certificate.keys() & {"performance", "class_counts", "errors"}:
        return
    rows = "the test rows" if certificate["safety_has_labels"] else "the rows that it was fitted to"
    if certificate.get("units"):
        rows = f"one row of each unit among {rows}"
    if certificate["weighted"]:
        rows += ", without their weights"
    if certificate["randomized"]:
        rows += ", on average over the model's draws"
    if "errors" in certificate:
        yield from errors_section(certificate["errors"], rows)
    elif "class_counts" in certificate:
        yield from class_counts_section(certificate["class_counts"], rows)
    else:
        predicted = f"predicted {quoted(certificate['positive'])}"
        yield from performance_section(certificate["performance"], predicted, rows)


def _root(mean_squared_error: float | None) -> float | None:
    """Return the root of a mean squared error, if that is known."""
    return None if mean_squared_error is None else mean_squared_error**0.5


def _sentences_on_accuracy(
    certified: float | None, unconstrained: float | None, rows: str, weighting: str
) -> Iterator[str]:
    """Compare two classifiers' accuracies. `weighting` is a clause on the rows' weights, if any."""
    yield f"This model is right for {number(certified, PERCENT)} of {rows}{weighting}."
    yield f"Without the promise it is right for {number(unconstrained, PERCENT)}."
    if certified is not None and unconstrained is not None:
        # Rounding first makes the cost agree with the two figures that the reader has just seen.
        loss = round(unconstrained, 3) - round(certified, 3)
        yield _sentence_on_price(loss, f"{100 * loss:.1f}{PERCENTAGE_POINTS} of accuracy")


def _sentences_on_mean_cost(certificate: Certificate) -> Iterator[str]:
    """Compare the mean costs if the user gave costs, since accuracy was then not the aim."""
    decisions = certificate.get("decisions")
    if decisions is None or "cost" not in decisions["certified"]:
        return
    yield (
        "But each kind of decision was given a cost, and the model was chosen for a low mean cost"
        f" rather than for accuracy. Its mean cost is {number(decisions['certified']['cost'])},"
        f" and without the promise it is {number(decisions['unconstrained']['cost'])}."
    )


def _sentences_on_error(
    certified: float | None, unconstrained: float | None, rows: str, weighting: str
) -> Iterator[str]:
    """Compare two regressors' mean squared errors by their roots, which have the target's unit."""
    certified_root = _root(certified)
    unconstrained_root = _root(unconstrained)
    yield (
        f"This model's typical error (the root of the mean squared error{weighting}) is"
        f" {number(certified_root)} on {rows}."
    )
    yield f"Without the promise it is {number(unconstrained_root)}."
    if certified_root and unconstrained_root:
        loss = certified_root / unconstrained_root - 1
        yield _sentence_on_price(loss, number(loss, "% more error"))


def _sentence_on_price(loss: float, in_words: str) -> str:
    """Say what the promise costs. By chance, the certified model may even have the better score."""
    price = in_words if loss > 0 else "no accuracy here"
    return f"So the promise costs {price}."


def _groups_not_recorded() -> Iterator[Html]:
    """Yield the section that replaces those on groups, for a certificate of release 0.1.0."""
    yield tag("h2", "Each group, and other measures of fairness")
    yield tag(
        "p",
        "An earlier version of seldojax made this model, and did not record them. The promise"
        " says nothing of other measures, and closing one gap often widens another.",
    )


def _record(certificate: Certificate) -> Iterator[Html]:
    """Yield the section on when and how the model was made. It omits what was not recorded."""
    model = certificate["model"]
    if certificate["randomized"]:
        model += ", with decisions drawn at random"
    estimates = certificate.get("group_estimates")
    estimated = estimates["columns"] if estimates else []
    left_out = [
        f"{name} ({why})" for name, why in certificate["left_out"].items() if name not in estimated
    ]
    digest = certificate.get("data_sha256")
    facts = {
        "Date": certificate.get("date"),
        "Model": model,
        "Groups covered": _covered_groups(certificate),
        "Columns it reads": ", ".join(certificate["features"]),
        "Columns it estimates": " ".join(
            model_facts.sentences_on_group_estimates(certificate, quoted)
        ),
        "Directions it keeps": " ".join(model_facts.sentences_on_monotone(certificate, quoted)),
        "Columns it does not read": ", ".join(left_out),
        "Rows in all": rows_in_words(certificate.get("rows"), certificate.get("units")),
        "Rows it was fitted to": rows_in_words(
            certificate.get("candidate_rows"), certificate.get("candidate_units")
        ),
        "Rows it was tested on": rows_in_words(
            certificate.get("safety_rows"), certificate.get("safety_units")
        ),
        "Digest of the data": tag("code", f"SHA-256 {digest}") if digest else None,
        "Made by": _made_by(certificate),
    }
    yield from table_of_facts(facts)


def _covered_groups(certificate: Certificate) -> Html | None:
    """List each group that any constraint covers, once, as the tables name it."""
    names = [
        ", ".join(f"{column}: {value}" for column, value in group.items())
        for constraint in certificate["constraints"]
        for group in constraint.get("groups", ())
    ]
    return tag("ul", *(tag("li", name) for name in dict.fromkeys(names))) if names else None


def _made_by(certificate: Certificate) -> str:
    """Name the release, the method and the seed that made the model."""
    version = certificate.get("version")
    # Release 0.2.0 recorded its version as 0.1.0, and release 0.1.0 recorded none.
    if version == "0.1.0":
        version = "0.2.0"
    program = f"seldojax {version}" if version else "seldojax"
    return f"{program}, method {certificate['method']}, seed {certificate['seed']}"
