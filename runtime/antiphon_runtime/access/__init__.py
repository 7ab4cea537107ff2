"""Who may call a server, how much, and under which certificate. It needs no torch."""
