"""The feature families. `features.catalog` lists them, and `family.py` says what one owns."""
