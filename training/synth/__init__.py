"""Made-up data in Kaggle's layout, for the demo, tests and benchmarks. It proves nothing about quality."""

from training.synth.files import synthesize

__all__ = ["synthesize"]
