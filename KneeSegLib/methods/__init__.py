"""The three methods, each a short function from a scan to an outline."""
