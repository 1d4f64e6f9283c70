"""Every Prometheus metric of the API. docs/api.md says what to do about each."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

ANSWERS = Counter(
    "fraudline_api_answers", "Payments answered, by their action or as a fallback.", ["outcome"]
)
REFUSALS = Counter("fraudline_api_refusals", "Requests refused.", ["cause"])
SECONDS = Histogram("fraudline_api_seconds", "From a payment's arrival to its answer.", buckets=_SECONDS)
WAITING = Gauge("fraudline_api_waiting", "Requests that wait for their answer.")
READY = Gauge("fraudline_api_ready", "What /readyz says.")
