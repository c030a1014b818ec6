"""Judges of reasoning, their stored scores, and checks of how good they are."""
