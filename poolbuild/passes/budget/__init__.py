"""Meeting a budget for the error, by raising the precision of as few bytes as possible.

rehearsal.py    runs a graph as an artifact would compute it, alike on every processor
measurement.py  compares such runs with the source's, on the samples
search.py       chooses the layers to raise
"""
