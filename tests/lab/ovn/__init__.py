"""The packet path: OVN, and a network namespace for each server."""
