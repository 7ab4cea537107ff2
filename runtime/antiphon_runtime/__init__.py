"""What both services are built from: checkpoints, layers, kernels, the batcher and the server."""
