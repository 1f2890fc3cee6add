"""What the service manager runs, with the settings file as its argument."""

import os
import sys
from pathlib import Path

from modelyard.cli.connect.background import new_log
from modelyard.cli.service.settings import read_settings
from modelyard.cli.startup.entry import main


def _start(file: Path) -> None:
    settings = read_settings(file)
    if settings is None:
        sys.exit(f"{file} is missing. Run `modelyard service install` again.")
    os.environ.update(settings.variables)
    os.chdir(settings.folder)
    sys.stdout = sys.stderr = new_log("service").open("a", encoding="utf-8", buffering=1)
    sys.argv[1:] = settings.arguments
    main()


if __name__ == "__main__":
    _start(Path(sys.argv[1]))
