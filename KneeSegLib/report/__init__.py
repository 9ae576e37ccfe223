"""Self-contained HTML pages. They need no display or GPU to make, and name no person."""
