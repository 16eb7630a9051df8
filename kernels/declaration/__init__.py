"""What every workload declares, and binding that to parameters. `bound.py` has the interface of a shape."""
