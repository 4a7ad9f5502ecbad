"""The networks, the inputs that they take, and the saving and loading of trained models."""
