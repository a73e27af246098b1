"""A model's real inputs: reading them, and measuring its tensors on them."""
