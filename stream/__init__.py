"""The reads and writes around scoring: Kafka, Faust and Redis."""
