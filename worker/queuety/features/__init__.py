"""One package for each feature, with its SQL, its steps on the job path and its maintenance."""
