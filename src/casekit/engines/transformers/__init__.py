"""The engine on Hugging Face transformers, with the one-pass scorer."""
