"""Certificates, and the Secret that stores them. No I/O but reading a folder."""
