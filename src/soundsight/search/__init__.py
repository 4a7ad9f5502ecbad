"""The index of a body of footage, and queries on it."""
