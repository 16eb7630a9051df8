"""Compiling for a GPU: its `Target`, the choice of CUDA's libraries, calls of C++, and kernels that pause."""
