"""The built-in workloads. They use only the public names, so copy one to begin your own.

Delete `version=` from your copy. It stands for the code in a campaign's identity, so edits would go unnoticed.
"""
