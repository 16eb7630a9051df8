"""From a program in CUDA C++ to the PTX of its kernels, and the types of their parameters."""
