"""The codec service: Mimi, batched over its streams."""
