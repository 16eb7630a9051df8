"""How the releases of format 2 read CUDA C++. It serves only the campaigns that they began, and must never change.

It could give a source another meaning than nvcc does, and a campaign must not have some results of each.

compiling.py     NVRTC, leaving out more each time that it fails
declarations.py  tokens as declarations, and what each declares
device_code.py   the files without their host code
headers.py       what stood in for the standard library
"""
