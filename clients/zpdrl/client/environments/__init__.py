"""From a user's environment to a description of it, and from what it returns to real steps."""
