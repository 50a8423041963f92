"""What an author declares: decorators, options, exceptions, caches, and the set of them all."""
