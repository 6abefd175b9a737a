"""The `ort-ascend` command."""
