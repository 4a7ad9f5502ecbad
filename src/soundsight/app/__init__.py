"""The whole pipeline in one call (`run`), and the demo with its synthetic footage."""
