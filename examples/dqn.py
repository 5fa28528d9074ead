"""A plain PyTorch DQN. The lines marked `# zpdrl` make it a teacher, a student, or both.

python examples/dqn.py --steps 40000 --record acrobot
python examples/dqn.py --steps 8000 --teacher acrobot --seed 1
"""

import argparse
from copy import deepcopy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from zpdrl.adapters.margin import large_margin  # zpdrl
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
env = gym.make(args.env)
inputs, actions = env.observation_space.shape[0], int(env.action_space.n)
online = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, actions))
target = deepcopy(online)
optimizer = torch.optim.Adam(online.parameters(), lr=1e-3, fused=True)

registry = connect()  # zpdrl
if args.record:
    env = record(env, registry, args.record, snapshot_every=args.steps // 20)  # zpdrl
lesson = registry.lesson(args.teacher, env, sync="fixed:250", n_step=3, seed=args.seed)  # zpdrl

obs, _ = env.reset(seed=args.seed)
for step in range(1, args.steps + 1):
    if rng.random() < max(0.05, 1 - step / 2000):
        action = int(rng.integers(actions))
    else:
        action = int(online(torch.as_tensor(obs)).argmax())
    next_obs, reward, terminated, truncated, _ = env.step(action)
    for episode in lesson.observe(obs, action, reward, next_obs, terminated, truncated):  # zpdrl
        print(f"step {step}: score {episode.score:g}")
    obs = env.reset()[0] if terminated or truncated else next_obs

    if step > 100 and step % 4 == 0:
        batch = lesson.sample(128)  # zpdrl
        chosen = torch.as_tensor(batch.action)
        with torch.no_grad():
            next_value = target(torch.as_tensor(batch.next_obs)).amax(1)
            td_target = torch.as_tensor(batch.reward) + torch.as_tensor(batch.discount) * next_value
        q_values = online(torch.as_tensor(batch.obs))
        loss = nn.functional.huber_loss(q_values.gather(1, chosen[:, None])[:, 0], td_target)
        loss += 0.1 * large_margin(q_values, chosen, torch.as_tensor(batch.is_teacher)).mean()  # zpdrl
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if lesson.should_sync():  # zpdrl
        target.load_state_dict(online.state_dict())

lesson.close()  # zpdrl
env.close()
registry.close()  # zpdrl
