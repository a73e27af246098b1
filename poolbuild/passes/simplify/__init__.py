"""The passes that every target benefits from."""
