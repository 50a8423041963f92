"""What names an installation, what it stores, and what a replica says about itself."""
