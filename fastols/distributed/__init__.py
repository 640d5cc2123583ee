"""Fits on a cluster: tasks that know no engine, and their plan on Spark."""
