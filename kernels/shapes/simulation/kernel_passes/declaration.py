"""`KernelPass`."""


class KernelPass:
    pass
