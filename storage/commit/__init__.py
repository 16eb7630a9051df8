"""How a finished slice becomes part of the store."""
