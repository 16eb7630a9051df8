"""A campaign's results in other forms: an xarray Dataset, and files of other formats."""
