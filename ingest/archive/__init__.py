"""The archive's Delta Lake tables: their layout, and how they are written, kept up and read."""
