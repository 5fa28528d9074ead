"""From the name of an environment to its running copies, and its spaces as a network sees them."""
