"""Searches that propose candidates."""
