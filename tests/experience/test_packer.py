import numpy as np
import pytest

from zpdrl.experience.encoding.codec import dictionary_life
from zpdrl.experience.encoding.packer import Packer, Step
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.experience_pb2 import Environment, Field


@pytest.mark.parametrize("axis", [0, -1])
def test_a_frame_is_stored_once_across_lanes_and_chunks(axis):
    def stack(lane, step):
        frames = [np.full((32, 32), max(step - age, 0) + 100 * lane, np.uint8) for age in (3, 2, 1, 0)]
        return np.stack(frames, axis)

    observation = Field(dtype="uint8", shape=stack(0, 0).shape)
    packer = Packer(Layout(Environment(observation=[observation], action=[Field(dtype="uint8")], lanes=2)))
    frames = 0
    for step in range(10):
        for lane in range(2):
            obs, next_obs = stack(lane, step).tobytes(), stack(lane, step + 1).tobytes()
            packer.add(Step(lane, [obs], b"\0", 0.0, [next_obs], False, False))
        frames += len(packer.flush().frame_sizes) // 4
    assert frames == 2 * 11


def test_dictionaries_live_longer_as_a_recording_grows():
    lives = [dictionary_life(frames) for frames in (0, 256, 1280, 21_760, 800_000, 6_000_000)]
    assert lives == [256, 1024, 4096, 32_768, 100_000, 262_144]
