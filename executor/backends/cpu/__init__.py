"""Join ops to the generated CPU kernels, and run stretches of them with one call."""
