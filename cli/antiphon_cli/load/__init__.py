"""Paced callers against a deployment, for `antiphon bench`."""
