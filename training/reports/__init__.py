"""What `train` and `explore` show."""
