"""`quantize`: float and weight-only products become quantized ones. Unlike `fuse`, this changes the arithmetic."""
