"""Turning a decoder whose cache grows into functions over one cache of a fixed size.

Exporters lay out caches, masks and positions in many ways. So none is matched as a pattern: the
steps in question are run on small inputs, and what they do is read off their results.

caches.py     which keys and values each attention adds, and which heads share them
positions.py  what depends only on where a token stands, as tables and as a mask
encoded.py    what depends only on an encoder's result, and so is computed once
outliers.py   the channels that a quantising kernel would give all its digits to
functions.py  `prefill_N`, `decode` and `encode`

self_calibration.py measures its layers for 4 bits, through own_text.py and sensitivity.py.
"""
