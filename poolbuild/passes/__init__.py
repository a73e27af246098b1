"""Graph to graph: simplify, then rewrite what a target lacks."""
