"""Training a model on a store. Start at `train.py`, which runs the stages in `trainer.py` as a `Recipe` directs."""
