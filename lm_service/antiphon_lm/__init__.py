"""The LM service: Moshi and its relatives, with every caller in one batch."""
