"""The web page and the JSON API with which `serve` shows an index."""
