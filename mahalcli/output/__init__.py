"""Results as files: rows in several formats, reports for CI, and the plot."""
