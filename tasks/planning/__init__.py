"""Checks a request against its workload and its store, before anything is started or written."""
