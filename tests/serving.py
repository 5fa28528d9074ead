"""`zpdrl serve` as a process of its own, and other commands."""

import json
import os
import signal
import subprocess
import sys


def zpdrl(*arguments, **variables):
    command = [sys.executable, "-m", "zpdrl.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=60, check=False)


class Served:
    def __init__(self, folder, *options, listen="127.0.0.1:0", prefix=(), **variables):
        self.folder, self.options, self.address = folder, options, listen
        self.prefix, self.variables, self.log = prefix, variables, folder.with_suffix(".log")
        self.start()

    def start(self):
        """On the same port as before."""
        serve = ["serve", "--registry", self.folder, "--listen", self.address, *self.options]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.prefix, sys.executable, "-m", "zpdrl.cli", *map(str, serve)],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | self.variables,
            )
        with self.process.stdout:
            words = self.process.stdout.readline().split()
        assert words, self.log.read_text()
        self.address = words[-1]

    def events(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def freeze(self):
        """Waits until it has stopped, since some of its threads may still answer after the signal has been sent."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
