"""The bundle, prediction, reasons and the alert policy."""
