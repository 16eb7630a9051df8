"""Loads a compiled workload onto a CPU or a GPU, and queues its launches."""
