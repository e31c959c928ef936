"""What adapters and other plugins build on, beyond the names in `samplers`."""
