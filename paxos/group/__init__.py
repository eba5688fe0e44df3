"""One replicated state machine, as a front sees it."""
