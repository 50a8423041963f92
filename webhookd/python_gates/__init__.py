"""Deriving a gate from a loaded Python function, without running it. docs/architecture.md describes the method."""
