"""Every Prometheus metric of the worker. docs/operations.md says what to do about each."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)

MESSAGES = Counter("fraudline_messages", "Messages read, stored and answered.", ["topic"])
SCORED = Counter("fraudline_scored", "Transactions scored for the first time.")
REPEATS = Counter("fraudline_repeats", "Transactions that came again, and got their stored output.")
ERASED = Counter(
    "fraudline_erased", "Transactions that came again after their erasure, and were passed over."
)
ALERTS = Counter("fraudline_alerts", "Alerts published.")
DECISIONS = Counter("fraudline_decisions", "First decisions.", ["action"])
RULE_MATCHES = Counter(
    "fraudline_rule_matches",
    "Matches in first decisions, be they deciding or not.",
    ["rule", "action", "shadow"],
)
REJECTS = Counter("fraudline_rejects", "Dead letters.", ["topic", "cause"])
PASSED_OVER = Counter("fraudline_passed_over", "A database's updates and deletes.", ["topic", "change"])
LATE_IDENTITIES = Counter("fraudline_late_identities", "Scores revised by an identity that came late.")
DROPPED_EARLY = Counter(
    "fraudline_dropped_early", "Transactions that never came, and whose identity or labels were dropped."
)
CONFLICTS = Counter("fraudline_conflicts", "Batches redone because another writer changed their state.")
OUTAGES = Counter("fraudline_outages", "Failed tries, each followed by a pause.", ["service"])
STAGE_SECONDS = Counter("fraudline_stage_seconds", "Time spent in each stage.", ["stage"])
STAGE_CPU_SECONDS = Counter(
    "fraudline_stage_cpu_seconds", "CPU time of the worker's thread by stage.", ["stage"]
)
LATENCY = Histogram(
    "fraudline_latency_seconds", "From a batch's first transaction being sent to its score.", buckets=_SECONDS
)
LAG = Gauge("fraudline_lag", "Messages that no worker of the namespace has applied yet.", ["topic"])
LABELS_SILENT = Gauge("fraudline_labels_silent", "1 while a model that uses labels is getting none.")
HEALTHY = Gauge("fraudline_healthy", "What /healthz says.")
READY = Gauge("fraudline_ready", "What /readyz says.")
DRIFT = Gauge(
    "fraudline_drift", "The share that is missing or unseen, or a distribution's PSI.", ["column", "check"]
)
DRIFTED = Gauge("fraudline_drifted", "1 for each check that `model drift` names.", ["column", "check"])
MODEL = Gauge("fraudline_model", "1 for the model being served.", ["id"])
RULE_SET = Gauge("fraudline_rule_set", "1 for the rule set in force.", ["id"])
