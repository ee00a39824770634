"""A trained model, the pipeline that runs it, rendering and serialization."""
