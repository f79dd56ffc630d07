"""Readers for TensorFlow's profiles and executor logs."""
