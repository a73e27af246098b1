"""The cache that a team shares. Imported only by a build that has work to do and names one."""
