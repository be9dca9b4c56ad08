"""Running a prepared request on the fleet: its choices, their attempts, and what follows a failure."""
