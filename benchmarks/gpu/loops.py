"""This module evaluates a jaxpr with a name on each loop and conditional, and counts their turns.

The names survive in the text of a compiled program. So a loop that XLA compiled for a GPU can be
matched with the turns that the same loop took on the CPU.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

# This says where a loop is in the source, and then where each loop around it is.
Place = tuple[str, ...]
# These primitives only call the jaxpr in the parameter of this name.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
MOST_LOOPS = 4096
FRAMES_IN_A_PLACE = 3


class NamedLoops:
    """`NamedLoops` puts the n-th loop or conditional that it meets in the scope "loop<n>".

    Attributes:
        places: where each of them is.
        counts: a row for each, which counts how often it was reached and how many turns it took.
            A conditional's turns are the sum of the numbers of the branches that it took. It is
            None if nothing is counted.
    """

    def __init__(self, *, counting: bool) -> None:
        """Start with no loops. This must be called within the trace that evaluates the jaxpr."""
        self.places: list[Place] = []
        self.counts = jax.new_ref(jnp.zeros((MOST_LOOPS, 2), jnp.int32)) if counting else None

    def evaluate(self, closed: ClosedJaxpr, around: Place, *args: jax.Array) -> list[jax.Array]:
        """Return the results of a jaxpr that lies within the loops at `around`."""
        jaxpr = closed.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))

        def read(operands: Sequence[object]) -> list[jax.Array]:
            return [x.val if isinstance(x, Literal) else values[x] for x in operands]

        for equation in jaxpr.eqns:
            with equation.ctx.manager:
                results = self._apply(equation, around, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _apply(self, equation: JaxprEqn, around: Place, args: list[jax.Array]) -> list[jax.Array]:
        """Return the results of one equation."""
        primitive = equation.primitive
        if primitive.name in CALLS:
            return self.evaluate(equation.params[CALLS[primitive.name]], around, *args)
        rules = {"while": self._while, "scan": self._scan, "cond": self._cond}
        # A choice between platforms is a conditional too, but it is settled by lowering.
        if primitive.name not in rules or "branches_platforms" in equation.params:
            results = primitive.bind(*args, **primitive.get_bind_params(equation.params))
            return results if primitive.multiple_results else [results]
        number = len(self.places)
        place = (where(equation), *around)
        self.places.append(place)
        with jax.named_scope(f"loop{number}"):
            results, turns = rules[primitive.name](equation, place, args)
        if self.counts is not None:
            self.counts[number] += jnp.array([1, turns], jnp.int32)
        return results

    def _while(
        self, equation: JaxprEqn, place: Place, args: list[jax.Array]
    ) -> tuple[list[jax.Array], jax.Array]:
        """Run a loop with a condition, and return its results and its turns."""
        params = equation.params
        first_of_body = params["cond_nconsts"]
        first_of_state = first_of_body + params["body_nconsts"]
        condition = params["cond_jaxpr"]

        def continues(state: list[jax.Array]) -> jax.Array:
            operands = [*args[:first_of_body], *state]
            return jax.core.eval_jaxpr(condition.jaxpr, condition.consts, *operands)[0]

        def turn(carry: tuple[list[jax.Array], jax.Array]) -> tuple[list[jax.Array], jax.Array]:
            state, turns = carry
            operands = [*args[first_of_body:first_of_state], *state]
            after = self.evaluate(params["body_jaxpr"], place, *operands)
            # Under `vmap` the condition is an array. JAX then loops while any of it is true, and
            # keeps the state of those members of the batch that have finished.
            if condition.out_avals[0].shape:
                after = list(map(partial(_select_leading, continues(state)), after, state))
            return after, turns + 1

        start = args[first_of_state:], jnp.int32(0)
        return lax.while_loop(lambda carry: continues(carry[0]).any(), turn, start)

    def _scan(
        self, equation: JaxprEqn, place: Place, args: list[jax.Array]
    ) -> tuple[list[jax.Array], int]:
        """Run a loop of fixed length, and return its results and that length."""
        params = equation.params
        body = params["jaxpr"]
        # What is scanned over, or stacked, has one axis more outside the loop than within it.
        whole = sum(
            x.aval.ndim == y.ndim for x, y in zip(equation.invars, body.in_avals, strict=True)
        )
        carried = sum(
            x.aval.ndim == y.ndim for x, y in zip(equation.outvars, body.out_avals, strict=True)
        )
        constants = args[: whole - carried]

        def turn(state: list[jax.Array], items: list[jax.Array]) -> tuple[list[jax.Array], ...]:
            results = self.evaluate(body, place, *constants, *state, *items)
            return results[:carried], results[carried:]

        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        state, stacked = lax.scan(turn, args[whole - carried : whole], args[whole:], **options)
        return [*state, *stacked], params["length"]

    def _cond(
        self, equation: JaxprEqn, place: Place, args: list[jax.Array]
    ) -> tuple[list[jax.Array], jax.Array]:
        """Run a conditional, and return its results and the number of the branch that it took."""
        branches = [partial(self.evaluate, each, place) for each in equation.params["branches"]]
        return lax.switch(args[0], branches, *args[1:]), args[0]


def where(equation: JaxprEqn) -> str:
    """Return the innermost lines of seldojax that led to an equation."""
    frames = [
        f"{'/'.join(Path(frame.file_name).parts[-2:])}:{frame.line_num}"
        for frame in equation.source_info.traceback.frames
        if "seldojax" in Path(frame.file_name).parts[-4:-1]
    ]
    return " < ".join(frames[:FRAMES_IN_A_PLACE])


def _select_leading(mask: jax.Array, chosen: jax.Array, other: jax.Array) -> jax.Array:
    """Choose between two arrays by a mask of their leading axes."""
    return lax.select(lax.broadcast_in_dim(mask, other.shape, range(mask.ndim)), chosen, other)
