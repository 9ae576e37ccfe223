"""One class for each section of the module's panel."""
