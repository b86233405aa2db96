"""The `fused` and `hybrid` engines, and their numba kernels."""
