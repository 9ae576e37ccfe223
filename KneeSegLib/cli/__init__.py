"""The `kneeseg` command."""
