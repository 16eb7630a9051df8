"""Compiling for a GPU: its `Target`, the choice of CUDA's libraries, and calls of functions in C++."""
