"""Builds again on every change."""
