"""Bash, with some of its programs answered by this process, which has already paid for importing torch."""

import os
import shutil
import subprocess
import tempfile
from contextlib import redirect_stdout
from io import StringIO

# A program sends its words on one pipe, and gets what it is to print on another.
_PREAMBLE = """
set -euo pipefail
_relay() { printf '%%s\\0' "$#" "$@" >&%d; local out; IFS= read -r -d '' out <&%d; printf '%%s' "$out"; }
"""


def run_script(script, programs, real=()):
    """What `script` prints. It can call `programs`, which are functions of their words, and the `real` ones only."""
    (calls, their_calls), (their_answers, answers) = os.pipe(), os.pipe()
    lines = [_PREAMBLE % (their_calls, their_answers), "PATH=/nowhere"]
    lines += [f'{name}() {{ _relay {name} "$@"; }}' for name in programs]
    lines += [f'{name}() {{ "{shutil.which(name)}" "$@"; }}' for name in real]
    with tempfile.TemporaryFile("w+") as printed:
        words = ["bash", "-c", "\n".join([*lines, script])]
        with (
            subprocess.Popen(words, stdout=printed, pass_fds=(their_calls, their_answers)) as bash,
            os.fdopen(calls, "rb") as asked,
            os.fdopen(answers, "wb", buffering=0) as answer,
        ):
            os.close(their_calls)
            os.close(their_answers)
            while count := _word(asked):
                name, *words = (_word(asked) for _ in range(int(count)))
                with redirect_stdout(StringIO()) as output:
                    programs[name](*words)
                answer.write(output.getvalue().encode() + b"\0")
        assert bash.returncode == 0, script
        printed.seek(0)
        return printed.read()


def _word(pipe):
    return b"".join(iter(lambda: pipe.read(1).strip(b"\0"), b"")).decode()
