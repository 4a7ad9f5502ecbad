"""Finding footage, and keeping it decoded in a store."""
