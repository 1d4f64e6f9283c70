"""The checkout API: it sends a payment to Kafka, and waits for that payment's decision."""
