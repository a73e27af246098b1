"""Rewriting a graph into the ops, the types and the sizes that one target has."""
