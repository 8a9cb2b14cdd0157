"""Other toolkits, each run by a script here in an environment of its own."""
