"""A learner in a process of its own, which stops dead at a chosen moment."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import contextmanager

from zpdrl.client import connect
from zpdrl.client.transport.rpc import Rpc
from zpdrl.learner.attempts import ReplacedError
from zpdrl.learner.runs import CHECKPOINT
from zpdrl.learner.training import train

REPLACED = 7


@contextmanager
def learner(settings, address, folder, moment, after=0, number=signal.SIGSTOP):
    """Yields the process once it has come to `moment`, from step `after` on. There it sends itself signal `number`.

    A moment is "start", "progress", "write" or "rename" of a checkpoint, or the name of a request about to be sent.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["zpdrl.learner.training"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_learn, args=(settings, address, folder, moment, after, number, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield process
    finally:
        process.kill()
        process.join()


def _learn(settings, address, folder, moment, after, number, pipe):
    step, come = 0, False

    def reach(now):
        nonlocal come
        if now != moment or step < after or come:
            return
        come = True
        pipe.send(step)
        if now == "write":  # the kernel ends the process with the file half written
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, ((folder / CHECKPOINT).stat().st_size // 2,) * 2)
        else:
            os.kill(os.getpid(), number)

    def on_progress(row):
        nonlocal step
        step = row["step"]
        reach("progress")
        if come and step >= after + 300:  # so that it has not finished when the test gets to it
            time.sleep(0.2)

    def on_file(event, arguments):
        if event in ("open", "os.rename") and ".attempt-" in str(arguments[0]) and CHECKPOINT in str(arguments[0]):
            reach("write" if event == "open" else "rename")

    call = Rpc.call
    Rpc.call = lambda rpc, reply, request: reach(type(request).__name__) or call(rpc, reply, request)
    sys.addaudithook(on_file)
    try:
        with connect(address) as registry:
            reach("start")
            train(settings, registry, folder, resume=True, on_progress=on_progress)
    except ReplacedError:
        sys.exit(REPLACED)
