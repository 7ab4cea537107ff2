"""The gateway: a web page, and the WebSocket and HTTP protocols of existing clients."""
