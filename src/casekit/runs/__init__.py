"""The run folder, whole-file writes and experiment tracking."""
