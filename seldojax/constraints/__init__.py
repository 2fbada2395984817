"""Constraints: measures, the formulas that combine them, and the text they are written in."""
