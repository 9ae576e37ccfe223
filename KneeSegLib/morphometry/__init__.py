"""Cartilage measurements in the nomenclature of Eckstein et al. 2006."""
