"""Policies as objects, at run time: the leader accepts and stores them, and every replica follows the stored copy."""
