"""Finding devices, choosing among them, and keeping within the limits set for them."""
