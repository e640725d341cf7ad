"""One reader for each family of data files. `catalogue.py` chooses among them."""
