"""Rounding a layer's weights so that the errors cancel on real inputs, as GPTQ does.

layer_inputs.py  keeps what each layer is given, on disk
correlations.py  finds from that how one layer's inputs vary
statistics.py    the file that holds the result
rounding.py      rounds one column of weights after another, and passes each one's error on

BLAS adds up in an order that depends on the processor and on the threads. So every matrix that it
is given here holds whole numbers, small enough that no sum is ever rounded.
"""
