"""Made-up data in Kaggle's layout, for the demo, tests and benchmarks. It proves nothing about quality."""
