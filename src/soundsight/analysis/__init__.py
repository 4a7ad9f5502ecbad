"""What a model makes of a whole video or picture file."""
