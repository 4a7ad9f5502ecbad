"""Exports for other programs: hits and events as tables, clips, timelines or captions; embeddings; ONNX models."""
