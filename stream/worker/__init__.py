"""The worker: a Faust app that consumes, decides and publishes."""
