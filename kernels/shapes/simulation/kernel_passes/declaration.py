from ....user_kernels.declaration import KernelPass as KernelPass
