"""What every workload declares, and binding that to parameters. `shape.py` has the interface of a shape."""
