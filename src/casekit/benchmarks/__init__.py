"""Benchmark questions and the grading of answers."""
