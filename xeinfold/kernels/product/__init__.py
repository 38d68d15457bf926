"""The emitter of the product strategy."""
