"""Child processes and threads that never outlive their parent."""
