"""This package holds the parts of benchmarks/gpu_programs.py.

`jobs` calls each entry point, and `recording` catches the programs that it builds. `loops` names
their loops and counts the turns on the CPU. `compiled` reads what XLA makes of them for a GPU.
"""
