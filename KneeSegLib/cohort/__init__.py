"""Whole cohorts: a batch folder, its review, and change between visits."""
