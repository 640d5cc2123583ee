"""The kernels of pooling. ``reml`` explains their words."""
