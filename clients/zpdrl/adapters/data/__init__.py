"""Datasets as teachers, and teachers as datasets.

An import has three stages. A reader in `formats` says what the data says, through `values`, which checks each number.
`conventions` works out what its flags mean, and `endings` settles where and how each episode ends.
"""

from zpdrl.adapters.data.exporting import export_teacher
from zpdrl.adapters.data.importing import import_teacher

__all__ = ["export_teacher", "import_teacher"]
