"""HTTP itself, for the fronts that speak it."""
