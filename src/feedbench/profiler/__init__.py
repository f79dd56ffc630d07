"""Readers for what TensorFlow records about itself: profiler captures and executor logs."""
