"""Atomic, durable and conditional writes of single files, on a disk or on S3."""
