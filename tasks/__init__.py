"""Slices: the workers that compute them, their supervision, and the Prefect task around each.

Only `slice_task.py` imports Prefect, and only `worker.py` brings in Numba.
"""
