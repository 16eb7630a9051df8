"""The code that runs on a device around the user's, whatever the shape: totals, records and the clock."""
