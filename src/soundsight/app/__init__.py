"""The whole job in one call, its report, and the demo."""
