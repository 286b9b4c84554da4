"""The JAX adapter: compiled steps, on rows padded to recurring shapes. No other package imports JAX."""
