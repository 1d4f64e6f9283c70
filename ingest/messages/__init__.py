"""The topics' messages: one module for each format, and the decoder that they feed."""
