"""A plain PyTorch DQN. The eight lines marked `# zpdrl` make it a student, and those marked `# record` a teacher.

python examples/dqn.py --steps 40000 --record acrobot
python examples/dqn.py --steps 8000 --teacher acrobot --seed 1
"""

import argparse
from copy import deepcopy

import gymnasium as gym
import numpy as np
import torch
from torch import as_tensor, nn

from zpdrl.adapters.imitation import imitation_loss  # zpdrl
from zpdrl.client import connect, record  # zpdrl

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--env", default="Acrobot-v1")
parser.add_argument("--steps", type=int, default=40_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--record", metavar="NAME", help="become this teacher")
parser.add_argument("--teacher", metavar="NAME", help="learn from this teacher")
args = parser.parse_args()

torch.set_num_threads(1)
torch.manual_seed(args.seed)
rng = np.random.default_rng(args.seed)
env = gym.wrappers.RecordEpisodeStatistics(gym.make(args.env))
if args.record:  # record
    env = record(env, connect(), args.record, snapshot_every=args.steps // 20)  # record
inputs, actions = env.observation_space.shape[0], int(env.action_space.n)
online = nn.Sequential(
    *(nn.Linear(inputs, 128), nn.LayerNorm(128), nn.ReLU()),
    *(nn.Linear(128, 128), nn.LayerNorm(128), nn.ReLU()),
    nn.Linear(128, actions),
)
target = deepcopy(online).requires_grad_(False)
optimizer = torch.optim.Adam(online.parameters(), lr=1e-3, fused=True)


def update(batch):
    td_target = as_tensor(batch.reward) + as_tensor(batch.discount) * target(as_tensor(batch.next_obs)).amax(1)
    q_values = online(as_tensor(batch.obs))
    td = nn.functional.huber_loss(q_values[range(len(batch)), batch.action], td_target, reduction="none")
    loss = (td * as_tensor(batch.weight)).mean() + imitation_loss(q_values, batch.action, batch.imitation)  # zpdrl
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
        slow.lerp_(fast.detach(), 0.01)  # The target is a moving average.


lesson = connect().lesson(args.teacher, env, n_step=3, seed=args.seed)  # zpdrl
for batch in lesson.pretraining(128):  # zpdrl
    update(batch)  # zpdrl

obs, _ = env.reset(seed=args.seed)
for step in range(1, args.steps + 1):
    action = int(rng.integers(actions) if rng.random() < 0.05 else online(as_tensor(obs)).argmax())
    next_obs, reward, terminated, truncated, info = env.step(action)
    lesson.observe(obs, action, reward, next_obs, terminated, truncated, info)  # zpdrl
    obs = next_obs
    if terminated or truncated:
        print(f"step {step}: score {info['episode']['r']:g}")
        obs, _ = env.reset()
    if step > 100 and step % 4 == 0:
        update(lesson.sample(128))  # zpdrl
env.close()
