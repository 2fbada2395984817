"""Mistakes that users make, for `benchmarks/ordinary_input.py`.

Each part has `figures(trials)`, the share of trials with a wrong answer, and `refusals(trials)`,
the share of honest inputs that are refused. A refusal is not a wrong answer.
"""
