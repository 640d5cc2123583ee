"""Rows as kernels read them: blocks, expressions, the loader, and the threads that take them."""
