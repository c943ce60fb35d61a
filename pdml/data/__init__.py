"""From images on disk to a manifest, and from a manifest to batches."""
