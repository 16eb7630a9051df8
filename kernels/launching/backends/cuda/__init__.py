"""The CUDA back end. It talks to the driver, and compiles nothing."""
