"""Audio on its way into a stream and out of one."""
