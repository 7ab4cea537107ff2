"""The `antiphon` command."""

import os

# gRPC reads this when it is imported, and would otherwise log each closed connection.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
