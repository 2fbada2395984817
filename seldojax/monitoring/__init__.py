"""This package tests a deployed model's constraints on batch after batch of new rows.

The test is a set of bets whose capital is unlikely ever to grow large unless a verdict is true, so
its verdict may be read after every batch. docs/monitoring.md is the user's guide.

A batch enters through `Monitor.update` in `monitor.py`. The command `seldojax monitor` first goes
through `files.py`, which adds a saved model's predictions to a file's rows. The monitor loads its
`State`, and `update.py` computes the next state in these steps:

1. `settings.py` resolves the constraints on the batch's columns, and checks that the constraints,
   groups and labels are those of the earlier batches.
2. `measures.py` traces the constraints' measures, and rewrites each constraint as linear
   inequalities in their means.
3. `memory/` hashes the batch and refuses it if it was fed before. The rows are shuffled, and if
   they have units, only one row of each new unit is kept.
4. `measures.py` computes the measures' values in those rows, and `martingales.py` bets on them.
   `tallies.py` keeps the running moments that the bets and the report need.
5. `memory/` refuses the batch if too many of its people or rows came before, and otherwise
   remembers it.
6. `reporting.py` turns the bets and the tallies into the `MonitorReport` of `report.py`.

Last, `state.py` writes the new state to its file, if the monitor has one. No step changes the old
state, so a batch that is refused at any step leaves no trace.

Labels may come late. `labels.py` then finds the constraints that need them, and `cohorts.py` tells
from the decision dates which rows are new and which are complete. `counting.py`, which does the
work on the chosen rows in steps 3 to 5, runs once for each kind of constraint.
`missing_labels.py` bets on rows whose labels will never come. For the command, `features.py` notes
a feature that has turned blank or unknown.

For a policy, `policy_arguments.py` reads the certificate, and `policy_returns.py` replaces step 1.
It turns each episode into one row of returns. `baselines.py` takes `J_logged` and `J_always` from
the certificate, and says how the bets allow for their uncertainty.

To audit the monitor's promise, read `martingales.py`. It has the proof, and names the code that
provides each of the proof's assumptions.
"""
