"""Where a client's services are: at given addresses, or in child processes of its own."""
