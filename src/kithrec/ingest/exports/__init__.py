"""Reading members' exports from rating sites."""
