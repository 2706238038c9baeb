"""The Blocks tab of TensorBoard. See docs/dashboard.md."""
