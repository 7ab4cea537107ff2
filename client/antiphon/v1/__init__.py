"""The generated gRPC contract. Edit `protos/` and run `make protos` to change it."""
