"""This module defines all that a monitor keeps between batches, and stores it in a JSON file.

The file has a public part, with the settings and the report, and a private part, with the bets and
the memory. The private part would let others test whether a guessed person was seen, so it is
encrypted if the user has a secret. Files in format 1, which release 0.2.0 wrote, are read too.
"""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from filelock import FileLock

from seldojax.data.quoting import Value
from seldojax.errors import InputError, printable
from seldojax.io.envelope import JsonFormat
from seldojax.monitoring.cohorts import Cohorts
from seldojax.monitoring.martingales import Bets
from seldojax.monitoring.memory.contents import Memory, RememberedPeople, RememberedRows, Sketch
from seldojax.monitoring.report import ConstraintReport, MonitorReport, report_from_format_1
from seldojax.monitoring.tallies import RunningTallies, Tally

STATE_FILE = JsonFormat(kind="monitor", description="a monitor's state", version=2)

_NONCE_BYTES = 12  # NIST recommends this length for AES-GCM.
# An array is stored as an object with only this key. The keys of columns are in lower case, so no
# other object in a state looks the same.
_ARRAY_KEY = "ARRAY"


class LateState(NamedTuple):
    """A `LateState` holds the progress of the constraints that need labels, once they can lag.

    It begins as a copy of the monitor's own bets and units. Both sets of bets have an entry for
    every inequality, and each constraint is read from the set that is given its rows.

    Attributes:
        bets: the martingales of those constraints.
        memory: the units and people that they have counted.
        cohorts: the days that have come, or None if the monitor has no column of dates.
        plotted_rows: their `labelled_rows` when their figures last entered the course.
        unlabelled_rows: the rows that they have counted without a label.
        worst_bets: None until such rows are allowed. From then on `bets` take them at their best,
            and can show only "broken". These take them at their worst, and can show only "holds".
    """

    bets: Bets
    memory: Memory
    cohorts: Cohorts | None
    plotted_rows: int
    unlabelled_rows: int = 0
    worst_bets: Bets | None = None

    @property
    def labelled_rows(self) -> int:
        """Return the number of rows that have counted with their labels."""
        return self.bets.rows - self.unlabelled_rows


@dataclass(frozen=True)
class State:
    """A `State` describes a monitor after some batches. `State()` is one that has had none.

    An update makes a new state, so a refused batch changes nothing.

    Attributes:
        fixed_settings: the settings that must stay the same over the monitor's life.
        groups: the groups that named definitions compare, each a mapping from columns to values.
        classes: a classifier's labels, or None if they are not known.
        report: the report after the latest batch.
        bets: the state of the martingales, or None before the first batch.
        tallies: each measure's moments in the rows that count, or None before the first batch.
        row_tallies: with units, the same for every row that was fed, and otherwise None.
        memory: the hashes by which earlier rows and units are recognised.
        late: is None unless the monitor has dates or has had a batch that lacked labels.
    """

    fixed_settings: dict[str, object] = field(default_factory=dict)
    groups: list[dict[str, Value]] = field(default_factory=list)
    classes: list[Value] | None = None
    report: MonitorReport = field(default_factory=lambda: MonitorReport(0, 0, [], []))
    bets: Bets | None = None
    tallies: RunningTallies | None = None
    row_tallies: RunningTallies | None = None
    memory: Memory = field(default_factory=Memory)
    late: LateState | None = None


class _StoredState(TypedDict):
    """A `_StoredState` is the JSON under the key "state" of a file in the current format.

    Attributes:
        question: `State.fixed_settings`.
        groups, classes: as in `State`.
        report: the fields of the `MonitorReport`.
        private: the other fields of the state, as `_seal` writes them.
    """

    question: dict[str, object]
    groups: list[dict[str, Value]]
    classes: list[Value] | None
    report: dict[str, Any]
    private: dict[str, Any]


class _WrongSecret(Exception):
    """The private part was encrypted with another secret than the one that was given."""


def load_report(path: Path) -> MonitorReport:
    """Read only a file's report, which needs neither the secret nor permission to write."""
    content = _read(path)
    if content is None:
        return State().report
    return _report_in(_in_current_format(content))


def load_state(path: Path, secret: str | None) -> State:
    """Read a state file, or return a new state if there is no file yet."""
    content = _read(path)
    if content is None:
        return State()
    try:
        return state_from_json(content, secret)
    except _WrongSecret:
        raise InputError(
            f"{printable(path)} was started with other settings: it needs the model or the secret"
            " that it was written with. Use those, or a new state file."
        ) from None


def save_state(state: State, path: Path, secret: str | None) -> None:
    """Replace a state file whole. Only its owner may read a new one that no secret protects."""
    STATE_FILE.write(path, state_as_json(state, secret), private=secret is None)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes from updating a state file, also through a symbolic link to it."""
    STATE_FILE.claim(path)
    real = Path(os.path.realpath(path))
    with ExitStack() as stack:
        # Only an error in taking the lock is caught, and none from the caller's block.
        try:
            stack.enter_context(FileLock(real.with_name(f".{real.name}.lock")))
        except OSError as error:
            raise InputError(f"Cannot lock {printable(path)}: {error.strerror}") from error
        yield


def _read(path: Path) -> dict[str, Any] | None:
    """Return the content of a state file, or None if there is no file yet.

    An empty file is refused, because to start afresh would silently forget a verdict of "broken".
    """
    content = STATE_FILE.read_if_started(path)
    if content is None and path.exists():
        raise InputError(
            f"{printable(path)} is empty. If it held a monitor's state, that was cut short: restore"
            " it from a copy. To start a new monitor, delete the file or choose another name."
        )
    return content


def state_as_json(state: State, secret: str | None = None) -> dict[str, Any]:
    """Return a state as the content of its file, without the checksum."""
    # A note may give the date or the number of a few people's rows, so notes are not stored.
    report = asdict(state.report)
    del report["notes"]
    stored = _StoredState(
        question=state.fixed_settings,
        groups=state.groups,
        classes=state.classes,
        report=report,
        private=_seal(_private_part(state), secret),
    )
    return STATE_FILE.with_header({"state": stored})


def _private_part(state: State) -> dict[str, object]:
    """Return the fields of a state that a secret hides. Each tally is stacked into one array."""
    late = None
    if state.late is not None:
        bets, memory, cohorts, plotted_rows, unlabelled_rows, worst_bets = state.late
        worst = None if worst_bets is None else _stacked_bets(worst_bets)
        late = [_stacked_bets(bets), vars(memory), cohorts, plotted_rows, unlabelled_rows, worst]
    return {
        "bets": None if state.bets is None else _stacked_bets(state.bets),
        "tallies": None if state.tallies is None else np.array(state.tallies),
        "row_tallies": None if state.row_tallies is None else np.array(state.row_tallies),
        "memory": vars(state.memory),
        "late": late,
    }


def _stacked_bets(bets: Bets) -> list[object]:
    """Return the fields of the bets, with each tally as one array."""
    return [bets.rows, bets.log_capital, np.array(bets.past), np.array(bets.pending), bets.alarms]


def state_from_json(content: Mapping[str, Any], secret: str | None = None) -> State:
    """Return the state that `state_as_json` wrote, in this release or an earlier one."""
    stored = _in_current_format(content)
    private = _unseal(stored, secret)
    late = None
    if private.get("late") is not None:
        bets, memory, cohorts, plotted_rows, unlabelled_rows, worst = private["late"]
        late = LateState(
            bets=_bets_from(bets),
            memory=_memory_from(memory),
            cohorts=None if cohorts is None else Cohorts(*cohorts),
            plotted_rows=plotted_rows,
            unlabelled_rows=unlabelled_rows,
            worst_bets=None if worst is None else _bets_from(worst),
        )
    return State(
        fixed_settings=stored["question"],
        groups=stored["groups"],
        classes=stored["classes"],
        report=_report_in(stored),
        bets=None if private["bets"] is None else _bets_from(private["bets"]),
        tallies=_unstacked(private["tallies"]),
        row_tallies=_unstacked(private["row_tallies"]),
        memory=_memory_from(private["memory"]),
        late=late,
    )


def _bets_from(stacked: list[Any]) -> Bets:
    """Return the bets that `_stacked_bets` wrote."""
    rows, log_capital, past, pending, alarms = stacked
    return Bets(rows, log_capital, Tally(*past), Tally(*pending), alarms)


def _memory_from(memory: dict[str, Any]) -> Memory:
    """Return a stored memory, whose named tuples JSON has turned into lists."""
    memory["units"] = Sketch(*memory["units"])
    memory["windows"] = Sketch(*memory["windows"])
    memory["episodes"] = Sketch(*memory.get("episodes", ()))
    memory["people"] = {
        key: RememberedPeople(Sketch(*seen), pairs)
        for key, (seen, pairs) in memory["people"].items()
    }
    memory["layouts"] = [
        RememberedRows(columns, Sketch(*hashes)) for columns, hashes in memory["layouts"]
    ]
    return Memory(**memory)


def _unstacked(stacked: np.ndarray | None) -> RunningTallies | None:
    """Return the tallies that were stored as one array, or None if there were none."""
    if stacked is None:
        return None
    total, recent = stacked
    return RunningTallies(Tally(*total), Tally(*recent))


def _report_in(stored: _StoredState) -> MonitorReport:
    """Return the report of a stored state."""
    report = dict(stored["report"])
    report["constraints"] = [ConstraintReport(**fields) for fields in report["constraints"]]
    return MonitorReport(**report)


def _seal(private: Mapping[str, object], secret: str | None) -> dict[str, Any]:
    """Return the private part as JSON. With a secret, it is encrypted and shows only its size."""
    text = json.dumps(private, default=_array_as_json, separators=(",", ":"))
    if secret is None:
        return {"plain": json.loads(text)}
    nonce = os.urandom(_NONCE_BYTES)
    encrypted = _cipher(secret).encrypt(nonce, text.encode(), None)
    return {"nonce": nonce.hex(), "encrypted": b64encode(encrypted).decode()}


def _unseal(stored: _StoredState, secret: str | None) -> dict[str, Any]:
    """Return the private part that `_seal` wrote, or raise `_WrongSecret`."""
    sealed = stored["private"]
    if "plain" in sealed:
        return json.loads(json.dumps(sealed["plain"]), object_hook=_array_from_json)
    if secret is None:
        raise _WrongSecret
    nonce = bytes.fromhex(sealed["nonce"])
    try:
        text = _cipher(secret).decrypt(nonce, b64decode(sealed["encrypted"]), None)
    except InvalidTag as error:
        raise _WrongSecret from error
    return json.loads(text, object_hook=_array_from_json)


def _cipher(secret: str) -> AESGCM:
    """Return the cipher whose key is the SHA-256 of the secret."""
    return AESGCM(hashlib.sha256(secret.encode(errors="surrogatepass")).digest())


def _array_as_json(array: np.ndarray) -> dict[str, object]:
    """Return an array as its type, its shape and its bytes in base 64, which loses no digit."""
    return {_ARRAY_KEY: [array.dtype.str, array.shape, b64encode(array.tobytes()).decode()]}


def _array_from_json(fields: dict[str, Any]) -> object:
    """Return the array that `_array_as_json` wrote, and any other JSON object as it is."""
    if fields.keys() != {_ARRAY_KEY}:
        return fields
    dtype, shape, data = fields[_ARRAY_KEY]
    return np.frombuffer(b64decode(data), dtype).reshape(shape)


def _in_current_format(content: Mapping[str, Any]) -> _StoredState:
    """Return the state in a file's content, converted from format 1 if the file is in that.

    Format 1 had no private part, stored its arrays as lists, and remembered only one digest of
    each batch. So the converted state knows no units and no rows.
    """
    stored = content["state"]
    if content["format_version"] != 1:
        return stored
    rows, *arrays = stored["bets"]
    private = {
        "bets": [rows, *map(np.array, arrays)],
        "tallies": np.array(stored["tallies"]),
        "row_tallies": None,
        "memory": vars(Memory(format_1_digests=stored["digests"])),
    }
    # Format 1 listed the measures' names for display, which may change while the measures do not.
    fixed_settings = dict(stored["question"])
    fixed_settings["number of measures"] = len(fixed_settings.pop("measures"))
    return _StoredState(
        question=fixed_settings,
        groups=stored["groups"],
        classes=stored["classes"],
        report=report_from_format_1(stored["report"]),
        private=_seal(private, None),
    )
