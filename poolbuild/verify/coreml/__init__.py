"""An evaluator of saved Core ML models, written from Apple's documentation of their ops.

It shares no code with the writers or the IR. It is not Apple's runtime.
"""
