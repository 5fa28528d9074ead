"""One HTML page about a study or a run, with each figure and table beside it as PNG and CSV."""
