"""Single observations of a pipeline or a model, for findings and byte counts."""
