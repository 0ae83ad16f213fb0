"""What data sets, caches, samplers and loaders do around a pipeline."""
