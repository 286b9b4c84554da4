"""Rows of data: where they come from, how they reach a backend, and what one pass over them shows.

Shapes, here and in the packages above: n rows, p features, q targets, L hidden nodes, and m rows in a block
or a sample.
"""
