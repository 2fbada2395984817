"""This package turns a constraint, as the user wrote it, into something that rows can test.

Every constraint says that a number g is at most zero. g is computed from *measures*. A measure is
the mean, over some of the rows, of a function that gives one value per row. The result of this
package is a `Constraint`, which holds the measures and the `Formula` that computes g from their
means. The package computes no mean and no confidence bound; `seldojax.safety` does that.

One constraint, from text to formula
------------------------------------
This constraint limits the gap between the false positive rates of two groups:

>>> from seldojax.constraints.constraint import resolve
>>> from seldojax.constraints.context import context
>>> table = {"M": [1, 1, 0, 0], "F": [0, 0, 1, 1], "y": [0, 1, 0, 1], "decided": [1, 1, 0, 1]}
>>> names = context(table, task="classification", prediction_column="decided", target="y")
>>> constraint = resolve("abs((FPR | [M]) - (FPR | [F])) <= 0.1", names)

1. `context.py` checks and gathers what the names may refer to: the table, the task, the target
   and the predictions. `resolve`, in `constraint.py`, then runs all the steps below.
2. `symmetry.py` acts only if there are two labels and nothing says which is positive. It asks the
   user, unless it can prove that g is the same for either. Here the labels are 0 and 1.
3. `source.py` turns the text into a Python syntax tree, and points at the spot of any error.
4. `parser.py` walks that tree. With `condition_parser.py`, it reads `[M]` as a `Condition`
   (`conditions.py`). It would hand `demographic_parity(sex)` to `definitions.py`.
5. `catalogue.py` looks `FPR` up in `built_in.py`, where it is the share of positive predictions
   among the rows whose target is negative. `labels.py` finds the classes, and `classifier.py`
   makes a `Measure` (`measure.py`) of that description, as `regressor.py` does for an error. The
   catalogue restricts the measure to the rows of `[M]`, and numbers each distinct measure.

>>> [measure.name for measure in constraint.measures]
['FPR | [M]', 'FPR | [F]']

6. The parser returns g as a tree (`expression.py`): sub(abs(sub(mean 0, mean 1)), 0.1).
7. `formula.py` lays the tree out as steps that JAX can compile. With the operations in
   `intervals.py`, it gives g from the means, or an upper bound on g from intervals for the means.

>>> round(float(constraint.formula.value([0.30, 0.25])), 4)
-0.05
>>> round(float(constraint.formula.upper([0.28, 0.21], [0.33, 0.29])), 4)
0.02

8. `linear.py` also rewrites g as max(m0 - m1 - 0.1, m1 - m0 - 0.1). The safety test can bound
   each of these pieces as a whole, which is tighter than combining intervals.

>>> constraint.formula.linear.numerators.tolist()
[[1.0, -1.0], [-1.0, 1.0]]

9. `comparison.py` remembers that the user limited a gap by 0.1. After the test, it turns g and
   its bound into a `Reading` (`reading.py`) of that gap, which is what reports show.

>>> constraint.comparison.read(-0.05, [0.30, 0.25], upper_bound=-0.01).bound_in_words()
'at most 0.09'

Before these steps, `scores.py` may turn a column of scores into decisions. Under a shift, or
with a proxy, each unknown of g follows from several means: see `derivation.py`.

To add a built-in measure or a named definition, add one entry to `built_in.py`.
"""
