"""Independent items."""
