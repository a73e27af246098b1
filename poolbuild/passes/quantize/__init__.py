"""Quantised networks, whether the source is one or the `precision` setting asks for one.

A graph holds a quantised network in floats. Its weights are `ops.Quantized` constants, and an
`ops.FakeQuantize` stands wherever a tensor is rounded to a grid.

merging.py      brings every form of quantised source into that form
calibration.py  measures each tensor's range on the samples
equalising.py   enlarges the channels that would use little of a grid
activations.py  rounds tensors to grids over those ranges, for int8-full
weights.py      quantises the weights, through weight_levels.py and block_scales.py
shelf.py        keeps the levels of a large model out of private memory
levels.py       deals with the levels that remain, at the ports and elsewhere
kernel_forms.py and kernels.py turn it into integer kernels, for the targets that name them
"""
