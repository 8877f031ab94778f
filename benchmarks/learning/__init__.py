"""What docs/results.md needs besides `waggle up` and `waggle eval`."""
