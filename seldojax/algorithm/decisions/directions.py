"""This module finds the directions in which to move a last layer, to bring groups' rates closer.

Among the rules that do not read the group, the best under limits on the groups' rates compares the
score with a weighted sum of the chances of being in each group (Menon and Williamson, FAT* 2018).
So each measure's rows are regressed on the layer's inputs. With the log loss's Hessian H, and v the
difference that the measure's rows make to the mean input, the weights are inverse(H) v. That is
also the direction that changes the measure most for a given rise in the loss.

Two things keep the directions honest.

- Only what the true class does not explain is regressed. A measure of everyone, such as the true
  positive rate, then gives no direction, and so cannot flatten or reverse the score.
- Each row is scored as if it had been left out, by the usual formula of least squares: a fitted
  value u with residual r and leverage h becomes u - r h / (1 - h). The candidate rows then show the
  rates that new rows will have, even with many features.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from seldojax.algorithm.decisions.classifier import Classifier, Examples
from seldojax.data.arrays import AnyArray

# This share of the Hessian's mean diagonal is added to it, so that float32 can factorise it.
_JITTER = 1e-5
# A combination of the targets with less than this share of their size is rounding error.
_LEAST_VARIANCE = 1e-4
# A row counts as having at most this leverage, at which leaving it out still gives a finite score.
_MOST_LEVERAGE = 0.9


class CrossProducts(NamedTuple):
    """`CrossProducts` holds sums over the rows, each weighted by the log loss's curvature there.

    A target is the change that one decision makes to a measure's sum or count.
    """

    inputs: Float[Array, "inputs inputs"]
    inputs_by_labels: Float[Array, "inputs classes"]
    inputs_by_targets: Float[Array, "inputs contrasts targets"]
    labels_by_targets: Float[Array, "classes contrasts targets"]
    targets: Float[Array, "targets targets"]

    @classmethod
    def of(
        cls,
        examples: Examples,
        curvature: Float[Array, " rows"],
        targets: Float[Array, "contrasts targets rows"],
    ) -> "CrossProducts":
        """Return the sums over some rows."""
        # One product serves the bias, the labels and the targets, and takes no longer than each.
        classes = len(examples.labels)
        others = jnp.vstack([examples.labels, targets.reshape(-1, len(curvature))])
        by_labels, by_targets = jnp.split(examples.products(others * curvature), [classes], axis=1)
        by_bias = by_labels.sum(axis=1, keepdims=True)
        by_features = examples.features.T @ (examples.features * curvature[:, None])
        return cls(
            inputs=jnp.hstack([by_bias, jnp.vstack([by_bias[1:].T, by_features])]),
            inputs_by_labels=by_labels,
            inputs_by_targets=by_targets.reshape(-1, *targets.shape[:2]),
            labels_by_targets=jnp.einsum("cr,ktr->ckt", examples.labels * curvature, targets),
            targets=jnp.einsum("ksr,ktr->st", targets * curvature, targets),
        )


class Regression(NamedTuple):
    """A `Regression` is weighted ridge regression on some of the last layer's inputs.

    Attributes:
        whitening: a matrix W for which the inverse of the penalised Hessian is W^T W. Its columns
            are zero for the inputs that are left out.
    """

    whitening: Float[Array, "inputs inputs"]

    @classmethod
    def of(
        cls, classifier: Classifier, sums: CrossProducts, marks: Bool[AnyArray, " features"] | None
    ) -> "Regression":
        """Return the regression on the bias and the inputs that `marks` marks."""
        is_used = classifier.with_bias(marks)
        ridge = classifier.last_layer(classifier.l2)[:, 0] + _JITTER * sums.inputs.diagonal().mean()
        hessian = jnp.where(is_used & is_used[:, None], sums.inputs, 0) + jnp.diag(ridge)
        marked = jnp.diag(is_used.astype(hessian.dtype))
        whitening = solve_triangular(jnp.linalg.cholesky(hessian), marked, lower=True)
        # If the factorisation fails, no row is corrected and no direction is found.
        return cls(jnp.nan_to_num(whitening, posinf=0, neginf=0))

    def influence(self, examples: Examples, curvature: Array) -> Float[Array, " rows"]:
        """Return what multiplies each row's weighted residual to give its effect on its own fit.

        The bias's share is left out. Without one row the mean falls if that row's target is high,
        so the corrected values would predict the targets in reverse, if only slightly.
        """
        # The whitening is triangular, so its first row is the bias's alone.
        spread = jnp.sum(examples.outputs(self.whitening[1:].T) ** 2, axis=0)
        return spread / (1 - jnp.minimum(spread * curvature, _MOST_LEVERAGE))


class Directions(NamedTuple):
    """`Directions` holds uncorrelated combinations of the targets, and their regressions.

    Attributes:
        weights: for each direction, what it adds to the weights of the contrasts.
        mixing: the combinations.
        class_means: the part of each combination that the true class explains.
    """

    weights: Float[Array, "inputs contrasts directions"]
    mixing: Float[Array, "targets directions"]
    class_means: Float[Array, "classes contrasts directions"]

    @classmethod
    def of(cls, sums: CrossProducts, regression: Regression, most: int) -> "Directions":
        """Return up to `most` combinations, which are those that the inputs predict best.

        This is canonical correlation analysis. Without it, many groups and few inputs would give
        directions that cancel, and leave the search only the noise of the leave-one-out formula.
        """
        class_weights = sums.inputs_by_labels[0, :, None, None]
        class_means = sums.labels_by_targets / jnp.where(class_weights > 0, class_weights, 1)
        covariance = sums.targets - jnp.einsum("cks,ckt->st", sums.labels_by_targets, class_means)
        slopes = sums.inputs_by_targets - jnp.tensordot(sums.inputs_by_labels, class_means, 1)
        whitened = jnp.tensordot(regression.whitening, slopes, 1)

        inverse_size = inverse_root(sums.targets.diagonal(), least=0)
        variances, axes = jnp.linalg.eigh(inverse_size[:, None] * covariance * inverse_size)
        mixing = inverse_size[:, None] * axes * inverse_root(variances, _LEAST_VARIANCE)
        explained = (whitened @ mixing).reshape(-1, len(mixing))
        _, best_last = jnp.linalg.eigh(explained.T @ explained)
        # The combinations get a mean square of about 1, whatever the number of rows.
        mixing = mixing @ best_last[:, -most:] * jnp.sqrt(sums.inputs[0, 0])
        mixing = jnp.nan_to_num(mixing, posinf=0, neginf=0)
        weights = jnp.tensordot(regression.whitening.T, whitened @ mixing, 1)
        return cls(weights, mixing, class_means @ mixing)

    def left_out(
        self,
        examples: Examples,
        targets: Float[Array, "contrasts targets rows"],
        influence: Float[Array, " rows"],
    ) -> tuple[Float[Array, "contrasts directions rows"], Array]:
        """Return each row's leave-one-out fitted values, and the combinations that they predict."""
        actual = jnp.einsum("ktr,td->kdr", targets, self.mixing)
        actual -= jnp.einsum("cr,ckd->kdr", examples.labels, self.class_means)
        fitted = examples.outputs(self.weights.reshape(len(self.weights), -1)).reshape(actual.shape)
        return fitted - influence * (actual - fitted), actual


def inverse_root(values: Array, least: float) -> Array:
    """Return 1 / sqrt(value) for the values above `least`, and 0 for the others."""
    return jnp.where(values > least, 1 / jnp.sqrt(jnp.where(values > least, values, 1)), 0)
