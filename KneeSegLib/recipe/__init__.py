"""How the bundled model is made: `python -m KneeSegLib.recipe`."""
