"""Rules: the file, what each condition means under a profile, and their backtest."""
