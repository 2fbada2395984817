"""Confidence bounds on a mean."""
