"""What each command does once its flags are parsed. Each returns an exit code."""
