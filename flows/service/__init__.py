"""`slicewise serve`, which starts each run of the deployment when it is due, and the process of a run."""
