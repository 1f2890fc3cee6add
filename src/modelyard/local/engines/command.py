"""Builds an engine's argument list from a config's keys, with only the flags that its binary has."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from modelyard.kcpps.assets import read_assets
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.values import BadValue, Values
from modelyard.local.engines.engine import CannotLaunch, Launch, Setup, environment_for
from modelyard.local.engines.flags import SilentBinary, known_flags
from modelyard.local.engines.model_files import find_file, require_file


def flag_named_after(key: str) -> str:
    return "--" + key.replace("_", "-")


@contextmanager
def checking(config: Kcpps) -> Iterator[None]:
    """Turn whatever is wrong with a launch into CannotLaunch."""
    try:
        yield
    except BadValue as error:
        raise CannotLaunch(config, f'in {config.file.name}, "{error.key}" {error}.') from error
    except (SilentBinary, OSError) as error:
        raise CannotLaunch(config, str(error)) from error


class CommandLine:
    def __init__(
        self, config: Kcpps, setup: Setup, *, values: Values | None = None, reads_help: bool = True
    ) -> None:
        self.config = config
        self.setup = setup
        self.values = config.values if values is None else values
        self.flags: Mapping[str, str] | None = known_flags(setup.binary) if reads_help else None
        self.arguments = [*setup.binary.command]
        self.folder = setup.settings.data_dir or setup.scratch
        self.warnings: list[str] = []

    def knows(self, flag: str) -> bool:
        return self.flags is None or flag in self.flags

    def takes_on_or_off(self, flag: str) -> bool:
        """Some switches grew a value in later builds."""
        line = (self.flags or {}).get(flag, "")
        return "on|off" in line or "<string>" in line

    def add(self, key: str, flag: str, *values: object) -> None:
        """Express `key`, or warn that this build cannot."""
        for value in values:
            if isinstance(value, str) and value.startswith("-"):
                raise BadValue(key, "must be a value, not a flag")
        if self.knows(flag):
            self.arguments += [flag, *map(_written, values)]
        else:
            self.warnings.append(f'"{key}" is ignored: {self.setup.binary.path.name} has no {flag}.')

    def prefer(self, flag: str, *values: object) -> None:
        """Add an optional flag of our own. A build that lacks it gives no warning."""
        if self.knows(flag):
            self.arguments += [flag, *map(_written, values)]

    def counts(self, flags: Mapping[str, str]) -> None:
        for key, flag in flags.items():
            if count := self.values.positive(key):
                self.add(key, flag, count)

    def numbers(self, flags: Mapping[str, str]) -> None:
        for key, flag in flags.items():
            if (number := self.values.number(key)) is not None:
                self.add(key, flag, number)

    def texts(self, flags: Mapping[str, str]) -> None:
        for key, flag in flags.items():
            if items := self.values.texts(key):
                self.add(key, flag, ",".join(items))

    def switches(self, flags: Mapping[str, str]) -> None:
        for key, flag in flags.items():
            if self.values.flag(key):
                self.add(key, flag)

    def files(self, flags: Mapping[str, str]) -> None:
        for key, flag in flags.items():
            if path := self.file(key):
                self.add(key, flag, path)

    def file(self, key: str) -> Path | None:
        """A file that the engine can start without."""
        assets = read_assets(self.values, key, self.config.file.parent)
        if not assets:
            return None
        if self.values.flag("ignoremissing") and find_file(self.config, assets[0]) is None:
            self.warnings.append(f'"{key}" is left out: {assets[0]} is missing.')
            return None
        return require_file(self.config, assets[0])

    def model(self, *keys: str) -> Path:
        """The file under the first of these keys that is set."""
        folder = self.config.file.parent
        return require_file(
            self.config, next(a for key in keys for a in read_assets(self.values, key, folder))
        )

    def serve(self, *keys: str) -> Path:
        """Has the engine listen where the yard chose, and load the model of these keys."""
        model = self.model(*keys)
        self.arguments += ["--host", self.setup.host, "--port", str(self.setup.port), "--model", str(model)]
        return model

    def is_allowed(self, key: str, effect: str) -> bool:
        """Whether configs are trusted. If not, warns that the key is ignored."""
        if not self.setup.trusts_config:
            self.warnings.append(
                f'"{key}" is ignored, since it {effect}. To allow it, set models.trust_configs.'
            )
        return self.setup.trusts_config

    def cannot_express(self, *keys: str) -> None:
        """Warn of those that are switched on."""
        for key in keys:
            if self.values.get(key) not in (None, False, "", [], {}, -1):
                self.warnings.append(f'"{key}" is ignored: {self.setup.binary.engine} has no such setting.')

    def finish(self, **variables: str) -> Launch:
        self.folder.mkdir(parents=True, exist_ok=True)
        return Launch(
            (*self.arguments, *self.setup.settings.extra_args, *self.setup.extra_args),
            environment_for(self.setup.binary, **variables),
            self.folder,
            tuple(self.warnings),
        )


def _written(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
