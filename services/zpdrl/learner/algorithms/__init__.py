"""The learning algorithms, one a file, and the parts that they share. `base.py` is what the loop asks of one."""
