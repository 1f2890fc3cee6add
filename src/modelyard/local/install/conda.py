"""Packages from conda-forge: an engine in the build that suits the machine, or tools. Calls block."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import TypeVar

import rattler
from rattler import exceptions

from modelyard.base.progress import Progress
from modelyard.local.install.fetching import Unavailable

T = TypeVar("T")

_CHANNEL = "conda-forge"
# Substrings that identify a GPU build's name. A name with none of them is a CPU build.
_MARKS = {"cuda": ("cuda",), "vulkan": ("vulkan",), "metal": ("mps", "metal"), "rocm": ("rocm", "hip")}
_RATTLER_ERRORS = tuple(each for name, each in vars(exceptions).items() if name.endswith("Error"))


def find_engine(
    engine: str, builds: Sequence[str], version: str | None, cache: Path
) -> list[rattler.RepoDataRecord]:
    return _run(choose_packages(engine, builds, version, cache))


def solve(packages: Sequence[str], cache: Path) -> list[rattler.RepoDataRecord]:
    return _run(rattler.solve([_CHANNEL], packages, _gateway(cache), virtual_packages=_this_system()))


def install_packages(
    records: list[rattler.RepoDataRecord], prefix: Path, cache: Path, step: str, progress: Progress
) -> None:
    # The protocol's other methods do nothing, which mypy takes for abstract.
    reporter = _Reporter(step, records, progress)  # type: ignore[abstract]
    client = rattler.Client.default_client()
    _run(
        rattler.install(
            records, prefix, cache / "packages", show_progress=False, client=client, reporter=reporter
        )
    )
    progress(step, reporter.total, reporter.total)


def program_folders(prefix: Path) -> list[Path]:
    return [prefix / "bin", prefix / "Library" / "bin"]


def _run(job: Coroutine[object, object, T]) -> T:
    try:
        return asyncio.run(job)
    except _RATTLER_ERRORS as error:
        raise Unavailable(
            f"{_CHANNEL} failed: {str(error).strip()}\n"
            "Check the network and the free disk space, then run the command again."
        ) from error
    finally:
        # rattler's threads are still inside Python when they deliver a result, and abort a process
        # that exits at that moment.
        time.sleep(0.2)


def _gateway(cache: Path) -> rattler.Gateway:
    return rattler.Gateway(cache / "index", client=rattler.Client.default_client())


def _this_system() -> list[rattler.GenericVirtualPackage]:
    return [package.into_generic() for package in rattler.VirtualPackage.detect()]


def _is_of_kind(package: rattler.RepoDataRecord, kind: str) -> bool:
    name = str(package.build)
    named = next((each for each, marks in _MARKS.items() if any(mark in name for mark in marks)), "cpu")
    # llama.cpp's plain builds carry the Vulkan backend too, and use it if they find a device.
    has_vulkan = named == "cpu" and any("vulkan" in dependency for dependency in package.depends)
    return kind == named or (kind == "vulkan" and has_vulkan)


async def choose_packages(
    engine: str,
    builds: Sequence[str],
    version: str | None,
    cache: Path,
    system: Sequence[rattler.GenericVirtualPackage] | None = None,
) -> list[rattler.RepoDataRecord]:
    """The newest package of the first kind in `builds` that this system can run, with all it needs."""
    gateway, system = _gateway(cache), system or _this_system()
    platform = rattler.Subdir.current()
    answer = await gateway.query([_CHANNEL], [platform], [engine], recursive=False)
    offered = [each for found in answer for each in found if version in (None, str(each.version))]
    offered.sort(key=lambda each: (each.version, each.build_number, str(each.build)), reverse=True)
    reason = ""
    for kind in builds:
        for package in (each for each in offered if _is_of_kind(each, kind)):
            spec = f"{engine} =={package.version} {package.build}"
            try:
                return await rattler.solve([_CHANNEL], [spec], gateway, virtual_packages=system)
            except exceptions.SolverError as error:
                reason = reason or f"\n{str(error).strip()}"
    wanted = " ".join(filter(None, [engine, version]))
    raise Unavailable(
        f"{_CHANNEL} has no {' or '.join(builds)} build of {wanted} that this machine ({platform}) can run."
        f"{reason}"
    )


class _Reporter(rattler.InstallerReporter):
    """Sums the downloads of all packages into one step."""

    def __init__(self, step: str, records: list[rattler.RepoDataRecord], progress: Progress) -> None:
        self._step, self._progress = step, progress
        self._sizes = {record.name.normalized: record.size or 0 for record in records}
        self.total = sum(self._sizes.values())
        self._names: dict[int, str] = {}
        self._done: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._done[download_idx] = progress
        self._progress(self._step, sum(list(self._done.values())), self.total)

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.on_download_progress(cache_entry, self._sizes.get(self._names[cache_entry], 0), None)
