"""Certificates and registration: pure functions that say what comes next, and the loop that does it."""
