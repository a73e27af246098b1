"""Graph to graph. `compiler/pipeline.py` has their order.

simplify/    drops and merges steps, for every target
recognise/   finds the composite ops that exporters write out step by step
decoder/     gives a language model a cache of a fixed size, and its functions
quantize/    quantises weights and tensors, and finds the steps that run on integers
feedback/    rounds weights so that their errors cancel on samples
budget/      finds the layers to make more precise, to meet `max-error`
layout/      moves transposes, for targets that store images channels-last
lower/       rewrites what a target lacks
precision/   decides how precisely each step is stored and computed
"""
