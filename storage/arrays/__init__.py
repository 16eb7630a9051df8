"""The files that a head refers to: records, maps, state, frames and their Zarr metadata."""
