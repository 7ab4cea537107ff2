"""Each protocol, as handlers that take a request and the backend."""
