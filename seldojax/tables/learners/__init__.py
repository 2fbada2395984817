"""This package holds the learners, which turn candidate rows into a family of models to search.

| Module | Holds |
| --- | --- |
| `protocol` | `Learner`, what it is given, and what it returns. Start here. |
| `network`, `jax_model`, `deep`, `trees`, `scores`, `estimator` | One built-in learner each. |
| `lookup` | Turning a user's `model=` into a learner. |
| `parametric` | The loss and the predictions that the search differentiates. |
| `stacking` | Applying a base model together with the groups' probabilities. |
| `stored_layers` | A network's layers as the files of models and policies hold them. |

The other modules serve one of those learners.

To add a learner, write a module like `scores.py`, and give the learner a name in `LEARNERS` below.
The estimators, the commands, sweeps and `tradeoff` then all accept that name. docs/development.md
says what more it takes to store its models.

Prediction imports the learners, so their modules must not import JAX, pandas or scikit-learn at the
top. The command line imports this module for its help, so this one imports nothing.
"""

# These are the names that `model=` and `--model` take. Each has the module in this package, and the
# function or class there, that makes the learner when it is called with no arguments.
LEARNERS = {
    "linear": "network:linear",
    "mlp": "network:mlp",
    "trees": "trees:trees",
}
