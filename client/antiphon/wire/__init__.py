"""How a stream's messages travel to a server and back. Other code sees only `stream`."""
