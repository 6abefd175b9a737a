"""What `fuse`, `quantize` and `lower` share: model files, constants, shapes, and reading and emitting products."""
