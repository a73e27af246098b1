"""What the manifest says of a model, of its pools and of each artifact."""
