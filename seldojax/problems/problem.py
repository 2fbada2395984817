"""A problem whose data can be drawn afresh."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxtyping import PRNGKeyArray

from seldojax.numerics.rows import Data, RowFn, Theta


@dataclass(frozen=True)
class Problem:
    """What `sweep` needs. `f_hat`, `g_hats`, `deltas` and `init` are as in `qsa`.

    Attributes:
        sample: `sample(key, n)` draws n independent rows with JAX. Any prefix of them must be a
            fair sample too, so they must not be sorted.
        baselines: by name, JAX functions from all of a trial's rows to a theta.
        loss_name: what figures call minus `f_hat`.
        loss_lines: losses that figures mark with dotted lines.
        language: the arguments of `qsa` that text constraints need, such as `task` and `predict`.
    """

    sample: Callable[[PRNGKeyArray, int], Data]
    f_hat: RowFn
    g_hats: Sequence[Any]
    deltas: Any
    init: Theta | Callable[[Data], Theta]
    baselines: Mapping[str, Callable[[Data], Theta]] = field(default_factory=dict)
    loss_name: str = "Loss"
    loss_lines: Sequence[float] = ()
    language: Mapping[str, Any] = field(default_factory=dict)
