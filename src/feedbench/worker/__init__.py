"""Code that runs in worker processes. Only this package imports TensorFlow. Its only other dependency is NumPy."""
