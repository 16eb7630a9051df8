"""The built-in workloads. They use only the public names, so copy one to begin your own."""
