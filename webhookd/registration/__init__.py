"""From policies to webhook entries and their gates. Nothing here calls the API server: `leader/` does the writing."""
