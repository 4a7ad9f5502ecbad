"""Learn from unlabelled video which pictures go with which sounds."""
