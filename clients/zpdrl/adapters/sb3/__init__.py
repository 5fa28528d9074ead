"""Stable-Baselines3: taught DQN, SAC and TD3, and a callback that records any agent as a teacher."""

from zpdrl.adapters.sb3.algorithms import TaughtDQN, TaughtSAC, TaughtTD3
from zpdrl.adapters.sb3.recording import RecordTeacher

__all__ = ["RecordTeacher", "TaughtDQN", "TaughtSAC", "TaughtTD3"]
