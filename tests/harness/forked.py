"""Runs the command in a fork of a process that has imported it. Imports are most of what a short command costs."""

import multiprocessing
import os
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from webhook.cli import COMMANDS, main

_IMPORTED_LATE = "kubernetes.aio.config", "kubernetes.aio.client.configuration", "pydantic.types", "pydantic.fields"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, *(f"webhook.cli.{name}" for name in COMMANDS), *_IMPORTED_LATE])


def run_forked(command, input, env):
    """As `subprocess.run` with text, for a command line of identity-webhook."""
    words = [str(word) for word in command]
    with TemporaryDirectory() as directory:
        stdin, stdout, stderr = streams = [Path(directory, name) for name in ("stdin", "stdout", "stderr")]
        stdin.write_text(input)
        # A fork runs no exit handlers, which is where the Kubernetes client deletes its temporary files.
        child = _forks.Process(target=_become, args=(words, {"TMPDIR": directory} | env, streams))
        child.start()
        try:
            child.join()
        finally:
            child.kill()
        return CompletedProcess(words, child.exitcode, stdout.read_text(), stderr.read_text())


def _become(words, env, streams):
    sys.argv = words
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin, sys.stdout, sys.stderr = os.fdopen(0), os.fdopen(1, "w"), os.fdopen(2, "w")
    main()
