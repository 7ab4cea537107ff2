"""How streams reach a service: each on an RPC of its own, or many on one.

Both ways give the service the same thing, the `Sink` and the `Inbox` of `antiphon.wire.stream`.
"""
