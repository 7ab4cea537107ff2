"""What a server is made of, around its model.

`listening`, `logs`, `probes`, `registry` and `signals` need no torch, and serve the gateway too.
"""
