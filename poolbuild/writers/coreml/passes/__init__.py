"""The passes that both Core ML formats need."""
