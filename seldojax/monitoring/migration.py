"""Reading a monitor's state in format 1, which release 0.2.0 wrote."""

import numpy as np

from seldojax.constraints.constraint import Limit
from seldojax.constraints.reading import Reading
from seldojax.monitoring.memory import Memory
from seldojax.monitoring.sealing import Json, sealed


def from_format_1(stored: Json) -> Json:
    """This gives the same state in format 2. It has no units, since format 1 kept none."""
    rows, *arrays = stored["bets"]
    private = {
        "bets": [rows, *map(np.array, arrays)],
        "tallies": np.array(stored["tallies"]),
        "row_tallies": None,
        "memory": vars(Memory(format_1_digests=stored["digests"])),
    }
    # The measures' names were text for display, which may change while the measures do not.
    question = dict(stored["question"])
    question["number of measures"] = len(question.pop("measures"))
    return {
        "question": question,
        "groups": stored["groups"],
        "classes": stored["classes"],
        "report": _with_readings(stored["report"]),
        "private": sealed(private, None),
    }


def _with_readings(report: Json) -> Json:
    """This adds what each constraint limits to a report that has only g."""
    watched = report["constraints"]
    constraints = [
        each
        | {"measure": _reading(each, each["estimate"]).as_json()}
        | {"recent_measure": _reading(each, each["recent_estimate"]).as_json()}
        for each in watched
    ]
    course = []
    for rows, points in report["course"]:
        pairs = zip(watched, points, strict=True)
        course.append((rows, [[*point, _reading(each, point[0]).value] for each, point in pairs]))
    return report | {"constraints": constraints, "course": course}


def _reading(watched: Json, g: float | None) -> Reading:
    if watched["limit"] == 0:  # so it was for a band too, whose measure g does not determine
        return Reading(None, None, None)
    return Limit(watched["limit"], watched["at_most"]).read(Reading(g, None, 0.0))
