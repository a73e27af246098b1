"""Shows results: on a terminal, as JSON, and in the forms that CI systems read."""
