"""Who answers the calls: the operator's own agent, or a built-in one on a chat model."""
