"""This module deals with child processes. It refuses one that was forked after JAX had started.

A fork copies none of XLA's threads, so the child would wait for them for ever. Importing the
package registers a hook that notes such a fork, and the entry points turn it into an error.
"""

import os
import sys

from seldojax.errors import InputError

_forked_after_jax_started = False


def refuse_forked_process() -> None:
    """Raise an error if JAX would hang in this process. Call this before running any JAX code."""
    if _forked_after_jax_started:
        raise InputError(
            "This process was forked from one that had already used JAX, which cannot run after a"
            ' fork. Start workers with multiprocessing.get_context("spawn"), or use joblib or'
            " seldojax.sweep."
        )


def share_gpu_among_workers() -> None:
    """In a worker process, ask JAX to take a GPU's memory as it needs it.

    JAX otherwise takes 75% when it starts, so the second worker of scikit-learn's `n_jobs` would
    run out. The user's own setting stands, and so does that of a JAX which has started already.
    """
    from multiprocessing import parent_process

    if parent_process() is not None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _note_fork() -> None:
    """Record, in the child of a fork, whether its parent had started any of JAX's backends."""
    global _forked_after_jax_started
    # JAX has no public way to ask, and its own function takes a lock that the fork may have copied.
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    _forked_after_jax_started = bool(backends)


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_note_fork)
