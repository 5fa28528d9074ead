"""Saving and resuming take little memory beside the replay's own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

# In a process of its own, whose peak is reset before each of the two.
MEASURE = """
import json, re, sys
from pathlib import Path
from tests.counting import Counting, Player
from tests.registry.test_store import Noise
from zpdrl.client import connect
from zpdrl.learner.runs.ownership import FolderOwner
from zpdrl.learner.runs.checkpoint import Position, as_state, as_section, load_checkpoint, save_checkpoint

def status(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

def peak_of(work):
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    return work(), status("VmHWM") - before

def save():
    with FolderOwner(folder, take_over=False) as owner:
        save_checkpoint(owner, Position(), {"lesson": as_section(lesson.state_dict())})

def resume():
    sections = load_checkpoint(folder / "checkpoint.safetensors")[1]
    return sections, registry.lesson(None, env, resume=as_state(sections["lesson"]), decoded_limit=0)

folder, env = Path(sys.argv[2]), Noise(Counting([1000], shape=(150, 150)))
with connect(sys.argv[1]) as registry:
    lesson = registry.lesson(None, env, decoded_limit=0)
    Player(env).play(lesson, 8000)
    _, saving = peak_of(save)
    expected = lesson.sample(64).obs
    (_, resumed), resuming = peak_of(resume)
    assert (resumed.sample(64).obs == expected).all()
print(json.dumps([saving, resuming]))
"""
REPLAY_BYTES = 8000 * 150 * 150


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_checkpoint_is_saved_and_resumed_without_a_copy_of_the_replay(address, tmp_path):
    output = subprocess.check_output([sys.executable, "-c", MEASURE, address, tmp_path], cwd=Path(__file__).parents[2])
    saving, resuming = (peak / REPLAY_BYTES for peak in json.loads(output))
    assert saving < 0.15
    assert 0.8 < resuming < 1.15
