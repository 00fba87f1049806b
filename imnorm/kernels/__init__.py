"""Numba kernels, their machine-code cache and the thread pool that runs them."""
