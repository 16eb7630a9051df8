"""A baseline counts only if it computes what the campaign did."""

import numpy as np


def check(name, answer, results):
    """`answer` holds a baseline's values for some of the campaign's totals and record columns."""
    for key, found in answer.items():
        expected = results.totals[key] if key in results.totals else results.records[key]
        expected = getattr(expected, "value", expected)
        # Ordinary float sums round at each step, and in an order of their own.
        same = (
            np.isclose(found, expected, rtol=1e-7)
            if isinstance(expected, float)
            else np.array_equal(found, expected)
        )
        if not same:
            raise RuntimeError(f"{name} gives {key} = {found}, but Slicewise gives {expected}.")
