"""`serve`: an index as a web page, over a JSON API."""
