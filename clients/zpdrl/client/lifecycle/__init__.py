"""What recorders and lessons share: their saved states, resuming, and ending."""
