"""Stable-Baselines3's SAC on Pendulum, recorded as the teacher "pendulum"."""

import argparse

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy

from zpdrl.adapters.sb3 import RecordTeacher

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=4000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

torch.set_num_threads(1)
settings = {"learning_rate": 3e-3, "batch_size": 128, "gamma": 0.98, "tau": 0.02, "n_steps": 3, "seed": args.seed}
model = SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [64, 64]}, **settings)
model.learn(args.steps, RecordTeacher("pendulum"))
score, _ = evaluate_policy(model, model.get_env())
print(f"score {score:.0f}")
