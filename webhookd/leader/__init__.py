"""The leader's work: rotating the certificates and writing the entries. Pure functions decide, and one loop writes."""
