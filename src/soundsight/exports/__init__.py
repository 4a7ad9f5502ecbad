"""Exports for other programs: hits as CSV or clips, embeddings as tables, and models as ONNX."""
