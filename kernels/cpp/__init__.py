"""From a whole program in CUDA C++ to the PTX of some of its kernels, with the meaning that nvcc gives it.

reference.py      how a workload names something in one
function.py       `CFunction`, which a Python kernel calls. `calls.py` has what that links with
program.py        its files and options, read once: what is compiled is what was fingerprinted
tokens.py         C++ as tokens, directives and macros
probe.py          questions to the compiler about types and names
compiling.py      chooses the compiler, and explains its errors
nvcc.py           compiles the program as it is
nvrtc.py          compiles its device code, where nvcc cannot
host_code.py      what is left out for that
system_macros.py  the directives that are then refused
reached.py        keeps of the PTX what the workload names
format_2/         the reading that the campaigns of earlier releases keep
"""
