"""The emitter of the windowed and running strategies."""
