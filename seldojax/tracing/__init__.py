"""Proofs about jaxprs, the collapse, lowering, and the one place that compiles and caches."""
