"""Arrays that passes advance together."""
