"""Finding footage, decoding it into a store, and choosing the parts to train on."""
