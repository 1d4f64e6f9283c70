"""A small subset of SQL: parsed, checked for types, and evaluated on a batch. No text is ever run as code."""
