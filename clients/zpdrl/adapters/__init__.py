"""Other libraries and data formats. Each adapter imports its library only when it is used."""
