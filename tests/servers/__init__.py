"""The Kafka and Redis of the tests, the benchmarks and `make services`."""
