"""What a step is made of: its arrays, their records, and whether two environments agree."""
