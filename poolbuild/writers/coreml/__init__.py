"""What the two Core ML formats share."""
