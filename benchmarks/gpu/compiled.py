"""This module reads a program that XLA compiled for a GPU, and works out what one call would do.

The host launches every kernel. It can queue the turns of a loop whose length XLA knows. At every
turn of any other loop, and at every conditional, it must wait for a value from the GPU. It also
waits for a callback into Python, and for cuSOLVER's eigenvalues, which are found by iteration.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpu.loops import Place

# These operations only name or rearrange buffers, and launch nothing.
NOT_KERNELS = {
    "after-all",
    "async-done",
    "bitcast",
    "constant",
    "copy-done",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
}
WAITING_CALLS = re.compile(r"callback|syevd|gesvd")
COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
OPERATION = re.compile(r" = .*? ([a-z][a-z\-]*)\(")


@dataclass
class Tally:
    """A `Tally` counts the parts of a program, and how often they run in one call.

    Attributes:
        kernels: how many kernels and calls of libraries the program has.
        known_loops: how many loops have a `known_trip_count`.
        unknown_loops: how many loops have none.
        conditionals: how many conditionals it has.
        waiting_calls: how many callbacks and calls of libraries it has that the host waits for.
        launches: how many kernels one call launches.
        waits: how often the host waits in one call, for each cause.
    """

    kernels: int = 0
    known_loops: int = 0
    unknown_loops: int = 0
    conditionals: int = 0
    waiting_calls: int = 0
    launches: float = 0
    waits: Counter[str] = field(default_factory=Counter)


def tally(text: str, places: Sequence[Place], counts: Mapping[Place, np.ndarray]) -> Tally:
    """Count the parts of a compiled program, and follow one call through it.

    Args:
        text: the program's text.
        places: the places of its loops, by the numbers in their names.
        counts: how often each loop was reached on the CPU, and how many turns it took in all.
    """
    found = COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}
    total = Tally()

    def measured(line: str, runs: float) -> tuple[str, float]:
        """Return where a loop is, and its mean number of turns."""
        named = re.search(r'op_name="[^"]*loop(\d+)/(while|cond)"', line)
        if named is None:
            raise SystemExit(f"The turns of this loop were not counted: {line[-500:]}")
        place = places[int(named[1])]
        if runs and place not in counts:
            raise SystemExit(f"The run on the CPU had no loop at {place}")
        reached, turns = counts.get(place, (0, 0))
        return place[0], turns / max(reached, 1)

    def visit_loop(line: str, runs: float) -> None:
        known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
        if known:
            total.known_loops += 1
            turns = int(known[1])
        else:
            total.unknown_loops += 1
            where, turns = measured(line, runs)
            total.waits[f"loop at {where}"] += runs * (turns + 1)
            visit(_called(line, "condition")[0], runs * (turns + 1))
        visit(_called(line, "body")[0], runs * turns)

    def visit_conditional(line: str, runs: float) -> None:
        total.conditionals += 1
        where, mean_branch = measured(line, runs)
        total.waits[f"conditional at {where}"] += runs
        branches = _called(line, "branch_computations") or [
            *_called(line, "false_computation"),
            *_called(line, "true_computation"),
        ]
        # The mean gives the shares of two branches. More than two are taken to be equally common.
        even = [1 / len(branches)] * len(branches)
        shares = [1 - mean_branch, mean_branch] if len(branches) == 2 else even
        for branch, share in zip(branches, shares, strict=True):
            visit(branch, runs * share)

    def visit(computation: str, runs: float) -> None:
        for line in bodies[computation].splitlines():
            operation = OPERATION.search(line)[1]
            if operation == "while":
                visit_loop(line, runs)
            elif operation == "conditional":
                visit_conditional(line, runs)
            elif operation == "call":
                visit(_called(line, "to_apply")[0], runs)
            elif operation not in NOT_KERNELS:
                total.kernels += 1
                total.launches += runs
                target = re.search(r'custom_call_target="([^"]*)"', line)
                if target and WAITING_CALLS.search(target[1]):
                    total.waiting_calls += 1
                    total.waits[f"call of {target[1]}"] += runs

    visit(next(name for entry, name, _ in found if entry), 1)
    return total


def _called(line: str, attribute: str) -> list[str]:
    """Return the names of the computations that an attribute of an operation lists."""
    value = re.search(rf" {attribute}=(\{{[^}}]*\}}|[^,]*)", line)
    return re.findall(r"%([\w.\-]+)", value[1]) if value else []
