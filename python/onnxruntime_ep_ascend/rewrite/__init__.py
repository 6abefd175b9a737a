"""Rewriting ONNX graphs: `fuse`, and the parts that it shares with `quantize` and `lower`."""
