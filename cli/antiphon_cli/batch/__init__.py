"""Commands that take many files: finding them, naming their outputs, and running them."""
