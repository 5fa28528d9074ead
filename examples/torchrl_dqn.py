"""TorchRL's DQN as a student. The lines marked `# zpdrl` replace its loss, replay buffer and target updater.

python examples/dqn.py --steps 40000 --record acrobot
python examples/torchrl_dqn.py --teacher acrobot
"""

import argparse

import torch
from tensordict.nn import TensorDictSequential
from torchrl.collectors import Collector
from torchrl.envs import GymEnv
from torchrl.modules import MLP, EGreedyModule, QValueActor

from zpdrl.adapters.torchrl import LessonBuffer, LessonUpdate, TaughtDQNLoss  # zpdrl
from zpdrl.client import connect  # zpdrl

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--env", default="Acrobot-v1")
parser.add_argument("--steps", type=int, default=8000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--teacher", metavar="NAME", required=True)
args = parser.parse_args()

torch.set_num_threads(1)
torch.manual_seed(args.seed)
env = GymEnv(args.env, categorical_action_encoding=True)
env.set_seed(args.seed)
network = MLP(
    env.observation_spec["observation"].shape[0], env.action_spec.n, num_cells=[64, 64], activation_class=torch.nn.ReLU
)
actor = QValueActor(network, spec=env.action_spec)
policy = TensorDictSequential(actor, EGreedyModule(env.action_spec, eps_init=0.01, eps_end=0.01))
collector = Collector(env, policy, frames_per_batch=50, total_frames=args.steps, auto_register_policy_transforms=True)
loss_module = TaughtDQNLoss(actor, action_space=env.action_spec, loss_function="smooth_l1")  # zpdrl
optimizer = torch.optim.Adam(loss_module.parameters(), lr=2e-3, fused=True)

registry = connect()  # zpdrl
buffer = LessonBuffer(registry, args.teacher, env, batch_size=128, n_step=3, seed=args.seed)  # zpdrl
updater = LessonUpdate(loss_module, buffer)  # zpdrl
buffer.pretrain(loss_module, optimizer, updater)  # zpdrl

for steps in collector:
    buffer.extend(steps)
    for _ in range(steps.numel() // 4):
        loss = loss_module(buffer.sample())["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    updater.step()
    if buffer.lesson.steps % 1000 == 0:
        print(f"step {buffer.lesson.steps}: score {buffer.lesson.score}")

buffer.close()  # zpdrl
registry.close()  # zpdrl
