"""This module writes a certified model as one JSON file, and reads it back without JAX.

The file holds no code, so opening one is safe. docs/tables.md describes its keys.
"""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from seldojax.data.task import Task
from seldojax.errors import InputError, printable
from seldojax.io.envelope import JsonFormat, reporting_damage
from seldojax.reports.small_groups import without_small_groups
from seldojax.tables.features.encoder import Encoder
from seldojax.tables.fitted import FittedModel
from seldojax.tables.learners.forest import LeafCounts, Tree, TreeEnsemble
from seldojax.tables.learners.protocol import StorableBaseModel
from seldojax.tables.learners.scores import GivenScores
from seldojax.tables.learners.stacking import CERTAIN_LOGIT, Stack
from seldojax.tables.learners.stored_layers import layers_as_json, layers_in_shapes, stored_network

# This limit only keeps a wrong file from filling the memory. It is a judgement.
_MOST_BYTES = 2**29
MODEL_FILE = JsonFormat(
    kind="model",
    description="a model",
    version=3,
    has_writer=True,
    indent=1,
    most_bytes=_MOST_BYTES,
)
# A policy's file is only recognised here, to say what it is. `policies.storage` reads it.
_ANY_POLICY_FILE = JsonFormat(kind="policy", description="a policy", version=1)

# These are the base models that a file can hold, each under its key within "stack". An earlier
# release cannot read a new key, so adding one calls for a new version of the format.
_BASE_MODELS: dict[str, type[StorableBaseModel]] = {
    "trees": TreeEnsemble,
    "scores": GivenScores,
}


def claim_model_path(path: Path) -> None:
    """Make sure that a model can be written here, and would replace nothing but a model."""
    MODEL_FILE.claim(path)


def save_model(fitted: FittedModel, path: str | os.PathLike[str]) -> None:
    """Write a model with its certificate, less any figure that could single out a person."""
    if not fitted.model.has_layers:
        raise InputError("A model file holds no code, so it cannot hold a model of your own")
    content = {
        "certificate": without_small_groups(fitted.certificate),
        "task": asdict(fitted.task),
        "labels": fitted.labels,
        "features": fitted.encoder.as_json(),
        "centre": fitted.centre,
        "scale": fitted.scale,
        "layers": layers_as_json(fitted.params),
        "score_layers": fitted.score_params and layers_as_json(fitted.score_params),
        "stack": None if fitted.stack is None else _stack_as_json(fitted.stack),
    }
    MODEL_FILE.write(Path(path).expanduser(), content)


def load_model(path: str | os.PathLike[str]) -> FittedModel:
    """Open a saved model, without importing JAX.

    Args:
        path: a file from an estimator's `save`, or from `seldojax fit`.

    Returns:
        The model. It has `predict(rows)`, for a frame or one row as a dict, and `certificate`.
        Its `predict_score`, `predict_proba`, `contributions` and `reasons` take rows likewise.

    >>> load_model("absent.json")
    Traceback (most recent call last):
    seldojax.errors.InputError: Cannot read absent.json: No such file or directory
    """
    file = Path(path).expanduser()
    if _ANY_POLICY_FILE.matches(file):
        raise InputError(f"{printable(path)} is a policy, not a model")
    with reporting_damage(file):
        return _model_from_json(MODEL_FILE.read(file))


def _model_from_json(content: Mapping[str, Any]) -> FittedModel:
    """Rebuild a model. Reshaping each array checks that it has the size that the model needs."""
    stored_task = dict(content["task"])
    if stored_task.get("classes") is not None:
        stored_task["classes"] = tuple(stored_task["classes"])
    task = Task(**stored_task)
    encoder = Encoder.from_json(content["features"])

    stack = None
    width = encoder.width
    # The first format had no stack.
    if content.get("stack"):
        stack = _stack_from_json(content["stack"], encoder.width)
        width = len(stack.centre)

    layers = content["layers"]
    network = stored_network(layers)
    shapes = network.shapes(width, task.outputs)
    # Only a deciding classifier has these, and only from the third format on.
    score_layers = content.get("score_layers")
    return FittedModel(
        model=network,
        task=task,
        labels=tuple(content["labels"]),
        encoder=encoder,
        centre=content["centre"],
        scale=content["scale"],
        params=layers_in_shapes(layers, shapes),
        certificate=content["certificate"],
        stack=stack,
        score_params=None if score_layers is None else layers_in_shapes(score_layers, shapes),
    )


def _stack_as_json(stack: Stack) -> dict[str, object]:
    """Return a stack as plain data, or raise an error if its base model is code."""
    for key, kind in _BASE_MODELS.items():
        # A user's subclass may score otherwise, so only the class itself will do.
        if isinstance(stack.base, kind) and type(stack.base) is kind:
            return {
                key: stack.base.as_json(),
                "groups": stack.groups.as_json(),
                "centre": stack.centre.tolist(),
                "scale": stack.scale.tolist(),
                "leaf_counts": {
                    name: part.leaf_counts
                    for name, part in ((key, stack.base), ("groups", stack.groups))
                    if isinstance(part, TreeEnsemble)
                },
            }
    raise InputError(
        f"A model file holds no code, so it cannot hold {stack.base.description}. Pickle this"
        ' model, or fit one with model="trees".'
    )


def _stack_from_json(content: Mapping[str, Any], width: int) -> Stack:
    """Rebuild a stack whose trees read `width` features."""
    # Any number of base models but one is a ValueError, which is reported as damage.
    (key,) = [key for key in _BASE_MODELS if key in content]
    base = _BASE_MODELS[key].from_json(content[key], width)
    groups = TreeEnsemble.from_json(content["groups"], width)
    # Files from before 0.3.0 have no counts.
    leaf_counts = dict(content.get("leaf_counts", {}))
    groups = _with_leaf_counts(groups, leaf_counts.get("groups"))
    if isinstance(base, TreeEnsemble):
        base = _with_leaf_counts(base, leaf_counts.get(key))
    feature_count = base.score_count + groups.score_count
    centre = np.array(content["centre"], float).reshape(feature_count)
    scale = np.array(content["scale"], float).reshape(feature_count)
    return Stack(base, groups, centre, scale)


def _with_leaf_counts(ensemble: TreeEnsemble, stored: list[LeafCounts] | None) -> TreeEnsemble:
    """Give some trees their counts, or raise a ValueError unless each leaf has a positive one."""
    if stored is None:
        return ensemble
    for trees, counts in zip(ensemble.outputs, stored, strict=True):
        is_indicator = trees[0] == CERTAIN_LOGIT and counts == []
        if not is_indicator and list(map(len, counts)) != list(map(_leaf_total, trees)):
            raise ValueError("The counts of rows do not match the leaves")
        if not all(type(count) is int and count > 0 for each in counts for count in each):
            raise ValueError("A leaf's count of rows is not a positive whole number")
    return ensemble.with_leaf_counts(stored)


def _leaf_total(node: Tree) -> int:
    """Return the number of leaves under a node."""
    if not isinstance(node, list):
        return 1
    _, _, left, right = node
    return _leaf_total(left) + _leaf_total(right)
