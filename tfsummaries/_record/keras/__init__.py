"""All that is particular to Keras."""
