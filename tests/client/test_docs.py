import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_sdk_pages_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "sdk.md").read_text(), re.DOTALL)
    result = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True, check=False)
    # A random student is on a par with a random teacher, whose share has begun to fall from a half.
    assert re.search(r"\n([1-9]|1[0-5]) of 32 rows are the teacher's\n$", result.stdout), result.stderr
