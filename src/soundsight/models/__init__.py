"""Front ends, trunks, heads and saved models."""
