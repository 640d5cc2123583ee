"""The other tools. A rival is a function from a `Workload` to a `Job`.

Each starts from its own kind of table, converted before the clock starts, and stops at its own
kind of result. Reshaping that result for the comparison is not timed. A rival that is not
installed raises `ModuleNotFoundError`, and its cases run without it.
"""
