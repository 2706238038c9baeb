"""Recording: the only part of the package that imports TensorFlow."""
