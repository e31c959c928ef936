"""The `cuda` backend: one CUDA C++ kernel, and one launch for a step of any batch.

The kernel's source is in `kernel/`, and `docs/kernels.md` explains its method. It is compiled on
first use by the NVRTC that torch brings, and launched through the driver.
"""
