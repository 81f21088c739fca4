"""Reports and pictures of a whole batch or evaluation."""
