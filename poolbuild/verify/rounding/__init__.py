"""How far rounding may move a result: the fixed limits, and estimates from the source's own steps.

Nothing here runs an artifact.
"""
