"""Verifying a decoder: a prompt and then steps, until its cache is full, against its source.

script.py  the calls to make, and the logits that the source gives for the same tokens
judge.py   whether an artifact gives those
"""
