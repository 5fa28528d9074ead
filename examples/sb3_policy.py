"""A saved Stable-Baselines3 model as a policy, for `zpdrl teachers record`.

zpdrl teachers record Pendulum-v1 --policy examples/sb3_policy.py:act --episodes 20 --name sac
"""

from stable_baselines3 import SAC

model = SAC.load("model.zip")  # It holds pickles, so load only a file that you trust.


def act(obs):
    action, _ = model.predict(obs, deterministic=True)
    return action
