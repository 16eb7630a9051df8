"""Independent lanes, each with a state and a long loop."""
