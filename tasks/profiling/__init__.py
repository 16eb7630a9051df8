"""`slicewise profile`: measures a workload in this process, with no worker, no store and no Prefect."""
