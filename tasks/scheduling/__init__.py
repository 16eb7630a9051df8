"""Which work a device claims next, and how a slice of it is started and saved."""
