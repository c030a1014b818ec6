"""What a run found, for people: the HTML report and the W&B dashboard."""
