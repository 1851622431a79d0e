"""Recording the calls that a user's own tests or script make, so that they can be checked later."""
