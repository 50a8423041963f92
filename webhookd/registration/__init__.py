"""From policies to webhook entries and their gates. All of it is pure; `leader/` writes what it returns."""
