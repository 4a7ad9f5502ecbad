"""Files to frames and samples on one clock, and back."""
