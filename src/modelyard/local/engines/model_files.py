"""Finds the files that a config names, and says what to do about one that is not there."""

import contextlib
import os
import shutil
from pathlib import Path

from modelyard.base.files import replacing
from modelyard.base.shell import shell_words
from modelyard.kcpps.assets import Asset, local_path, shards
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.portable import HubOrigin
from modelyard.kcpps.values import Values
from modelyard.local.engines.engine import CannotLaunch
from modelyard.local.weights.gguf_file import BadGguf, IncompleteGguf
from modelyard.local.weights.header import GgufHeader, read_header

# A batch must hold a whole input, and its buffer grows with the square of its size.
_USUAL_EMBEDDING_CONTEXT = 8192


def find_file(config: Kcpps, asset: Asset) -> Path | None:
    """The first shard, if it is on this machine. Downloads nothing."""
    if asset.digest:
        return None
    places = [asset.path]
    if asset.is_url and (downloads := config.values.text("downloaddir")):
        places.append(local_path(downloads, asset.folder) / asset.name)
    if origin := HubOrigin.of_url(str(asset)):
        places[:0] = in_hub_cache(origin)
    return next(filter(os.path.exists, places), None)


def require_file(config: Kcpps, asset: Asset) -> Path:
    path = find_file(config, asset)
    if path is None:
        raise CannotLaunch(config, _explain_absence(config, asset))
    if missing := [shard.name for shard in shards(path) if not shard.exists()]:
        count = f"{len(missing)} of its {len(shards(path))} parts"
        raise CannotLaunch(config, f'"{asset.key}" lacks {count}. Put {missing[0]} in {path.parent}.')
    with contextlib.suppress(BadGguf):  # it may be in another format
        try:
            read_header(path)
        except IncompleteGguf as error:
            raise CannotLaunch(config, str(error)) from error
    return path


def header_of(path: Path) -> GgufHeader | None:
    """None for a file that we cannot read, which the engine may still accept."""
    with contextlib.suppress(BadGguf):
        return read_header(path)
    return None


def embedding_context(values: Values, header: GgufHeader | None) -> int:
    wanted = values.positive("embeddingsmaxctx") or _USUAL_EMBEDDING_CONTEXT
    return min(wanted, header.trained_context or wanted) if header else wanted


def link(source: Path, target: Path) -> None:
    """Give a file a second name, where an engine can take it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.symlink_to(source)
    except OSError:  # Windows keeps symbolic links for administrators
        try:
            target.hardlink_to(source)
        except OSError:
            with replacing(target) as partial:
                shutil.copyfile(source, partial)


def in_hub_cache(origin: HubOrigin | None) -> list[Path]:
    if origin is None:
        return []
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(origin.repository, origin.path, revision=origin.revision)
    except (OSError, ValueError):
        return []
    return [Path(found)] if isinstance(found, str) else []


def _explain_absence(config: Kcpps, asset: Asset) -> str:
    key, file = asset.key, config.file.name
    if asset.digest:
        command = f"modelyard resolve {shell_words(file)}"
        return f'{file} is a portable file, whose "{key}" is not here yet. Run `{command}`.'
    if asset.is_url:
        return f'"{key}" is {asset}. modelyard downloads from Hugging Face only. Save it as {asset.path}.'
    if not asset.written.isprintable():
        return f'"{key}" is {asset.written!r}. In {file}, write paths with / or with doubled backslashes.'
    place = "" if str(asset.path) == asset.written else f" (looked for {asset.path})"
    return f'"{key}" is {asset}, and there is no such file{place}. Correct the path in {file}.'
