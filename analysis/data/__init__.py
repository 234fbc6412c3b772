"""Reading, validating, sampling and simulating road networks."""
