"""Runs the command in a fork of a process that has made its imports, which saves the seconds that those take.

Each line of stdin is a request, and is answered with the exit code.
"""

import json
import os
import signal
import sys

from gradaudit.sweep.runners import worker

worker.import_frameworks(sys.argv[1:], logs=False)

from gradaudit import cli  # noqa: E402
from gradaudit.commands import replay, report, run  # noqa: E402, F401

for line in sys.stdin:
    args, folder, *streams = json.loads(line)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    for number, path in enumerate([os.devnull, *streams]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    signal.alarm(400)
    os.chdir(folder)
    sys.argv[1:], sys.path[0] = args, folder
    try:
        cli.main()
    except SystemExit as stop:
        sys.stderr.flush()
        os._exit(stop.code)
