"""Settings and discovery: which models a project has, and what it wants of each."""
