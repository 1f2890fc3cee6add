"""A fresh Python process, for what depends on imports or on the environment."""

import subprocess
import sys


def run_python(code, environment=None):
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
