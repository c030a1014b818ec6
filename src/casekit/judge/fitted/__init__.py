"""Small judges: linear heads on the causal states of a frozen model."""
