"""`slicewise serve`: the process that starts each run of the deployment when it is due, and the processes of those runs."""
