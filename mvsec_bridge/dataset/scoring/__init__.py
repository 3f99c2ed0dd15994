"""Scores by the rules of published papers, as their own code computes them."""
