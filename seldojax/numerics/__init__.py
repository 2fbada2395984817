"""Arithmetic that stays right in float32, and proofs about traced functions."""
