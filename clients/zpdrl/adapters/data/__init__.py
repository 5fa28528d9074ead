"""Datasets as teachers, and teachers as datasets: D4RL-style .npz, Minari and DQN Replay."""

from zpdrl.adapters.data.exporting import export_teacher
from zpdrl.adapters.data.importing import import_teacher

__all__ = ["export_teacher", "import_teacher"]
