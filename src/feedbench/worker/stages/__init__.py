"""The stages of a dataset: how they are recorded, walked, cached and built again."""
