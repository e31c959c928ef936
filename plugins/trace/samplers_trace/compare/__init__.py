"""`samplers compare` runs several chains on the same prompts and seeds, and measures the texts."""
