"""This module turns a network's layers into plain data and back, for models and for policies."""

from collections.abc import Mapping, Sequence

import numpy as np

from seldojax.tables.learners.network import Layers, Network

StoredLayers = Sequence[Mapping[str, list[float]]]


def layers_as_json(layers: Layers) -> StoredLayers:
    """Return a network's layers as lists."""
    return [{name: array.tolist() for name, array in layer.items()} for layer in layers]


def stored_network(stored: StoredLayers) -> Network:
    """Return the network whose hidden layers have the widths of the stored ones."""
    return Network(tuple(len(layer["bias"]) for layer in stored[:-1]))


def layers_in_shapes(stored: StoredLayers, shapes: Sequence[tuple[int, int]]) -> Layers:
    """Rebuild layers whose weights have these shapes. A wrong size raises ValueError."""
    return [
        {
            "weights": np.reshape(layer["weights"], (inputs, outputs)),
            "bias": np.reshape(layer["bias"], outputs),
        }
        for layer, (inputs, outputs) in zip(stored, shapes, strict=True)
    ]


def layers_from_json(stored: StoredLayers, inputs: int, outputs: int) -> Layers:
    """Rebuild a network's layers, given its numbers of features and of scores."""
    return layers_in_shapes(stored, stored_network(stored).shapes(inputs, outputs))
