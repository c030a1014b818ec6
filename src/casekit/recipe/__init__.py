"""The recipe: the composition of every part's settings, read from YAML and the command line."""
