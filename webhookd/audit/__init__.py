"""Judging the objects that are stored in a cluster."""
