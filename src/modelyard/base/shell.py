"""Commands that are printed for someone to paste."""

import shlex
import subprocess
import sys


def shell_words(*words: object) -> str:
    """Quoted for this system's shell, where they need it."""
    texts = [*map(str, words)]
    return subprocess.list2cmdline(texts) if sys.platform == "win32" else shlex.join(texts)
