"""The small language that kernels are written in: vectors of eight doubles, in two layouts."""
