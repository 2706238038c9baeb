"""The Blocks tab."""
