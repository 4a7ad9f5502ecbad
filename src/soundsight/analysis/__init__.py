"""Applying a model to whole recordings: `locate`, `match`, `sync` and `embed`."""
