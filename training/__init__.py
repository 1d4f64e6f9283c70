"""From labelled files to a bundle, and the reports on both."""
