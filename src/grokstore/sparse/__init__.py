"""Labelled arrays that are mostly empty: the cube and the results of statistics are both made of them."""
