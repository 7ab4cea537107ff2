"""Finding the files of a checkpoint and reading them."""
