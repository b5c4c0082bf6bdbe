"""The real OpenStack."""
