"""TorchRL's DQN loss, for a student."""

from tensordict import TensorDictBase
from torchrl.objectives import DQNLoss

from zpdrl.adapters.imitation import imitation_loss


class TaughtDQNLoss(DQNLoss):  # type: ignore[misc]
    """In the place of DQNLoss, for a `LessonBuffer`'s rows. Its "loss" is the TD loss plus that of imitation."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        losses: TensorDictBase = super().forward(tensordict)
        with self.value_network_params.to_module(self.value_network, preserve_module_state=False):
            q_values = self.value_network(tensordict.clone(False))[self.tensor_keys.action_value]
        imitation = imitation_loss(q_values, tensordict[self.tensor_keys.action].long(), tensordict["imitation"])
        losses["loss"] = losses["loss"] + imitation
        return losses
