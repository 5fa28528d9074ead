"""The LMDB store: its tables, what each record keeps there, verifying and restoring."""
