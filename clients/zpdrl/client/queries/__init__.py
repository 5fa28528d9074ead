"""Looking at what a registry holds, and looking after it."""
