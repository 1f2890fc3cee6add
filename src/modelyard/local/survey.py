"""Start-up checks of this machine's engines. Calls block."""

import contextlib
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.kcpps.unload_policy import Family
from modelyard.local.engines.flags import SilentBinary, koboldcpp_version
from modelyard.local.engines.slow_builds import slow_build_warning
from modelyard.local.install.binaries import ENGINES, Binary, binary_for
from modelyard.local.machine.hardware import Gpu, detect_gpus
from modelyard.local.process_specs import KcppsSpec, ProcessSpec

log = logging.getLogger(__name__)

_OLDEST_KOBOLDCPP = (1, 115)  # the oldest version that is tested


@dataclass(frozen=True)
class MissingEngine:
    name: str
    models: int  # that need it
    can_install: bool  # False also where a binary_path is wrong, as installing would not mend that
    problem: str


def default_family(document: Document) -> tuple[Family, str]:
    """The default engine family, and the reason to log at start-up."""
    if document.backend.mode is not None:
        return document.backend.mode, "as backend.mode says"
    try:
        kobold = binary_for("koboldcpp", document)
    except UserError as error:
        return "llama_sdcpp", f"since {str(error).rstrip('.')}"
    return (
        ("kobold", f"since {kobold.path} was found")
        if kobold
        else ("llama_sdcpp", "since no KoboldCpp was found")
    )


def lacks_gguf_engine(document: Document) -> bool:
    return default_family(document)[0] != "kobold" and binary_for("llama.cpp", document) is None


def missing_engines(specs: Iterable[ProcessSpec]) -> list[MissingEngine]:
    users: dict[tuple[str, Path | None], list[KcppsSpec]] = {}
    for spec in specs:
        if isinstance(spec, KcppsSpec):
            users.setdefault((spec.engine_name, spec.binary_path), []).append(spec)
    missing = []
    for (name, configured), alike in users.items():
        try:
            alike[0].binary()
        except UserError as error:
            can_install = ENGINES[name].is_installable and configured is None
            missing.append(MissingEngine(name, len({it.config.id for it in alike}), can_install, str(error)))
    return missing


def survey_engines(specs: Iterable[ProcessSpec]) -> list[str]:
    """Logs the engines that models need but lack. Returns warnings about old or slow builds."""
    one_of_each = {spec.engine_name: spec for spec in specs if isinstance(spec, KcppsSpec)}
    gpus = detect_gpus()
    warnings = []
    for spec in one_of_each.values():
        try:
            if warning := engine_warning(spec.binary(), gpus):
                log.warning("%s", warning)
                warnings.append(warning)
        except UserError as error:
            log.warning('For the %s of "%s": %s', " and ".join(sorted(spec.tasks)), spec.config.id, error)
    return warnings


def engine_warning(binary: Binary, gpus: Sequence[Gpu] | None = None) -> str | None:
    return _old_koboldcpp_warning(binary) or slow_build_warning(binary, gpus)


def koboldcpp_version_of(specs: Iterable[ProcessSpec]) -> str | None:
    """The version of the first KoboldCpp that a model uses, if it reports one."""
    for spec in specs:
        if isinstance(spec, KcppsSpec) and spec.engine_name == "koboldcpp":
            with contextlib.suppress(UserError, SilentBinary):
                return koboldcpp_version(spec.binary())
            break
    return None


def _old_koboldcpp_warning(binary: Binary) -> str | None:
    if binary.engine != "koboldcpp":
        return None
    try:
        version = koboldcpp_version(binary)
    except SilentBinary:
        return None  # its load will say what is wrong
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_KOBOLDCPP:
        return None
    found = f"KoboldCpp {version}" if version else "a very old KoboldCpp"
    return (
        f"{binary.path} is {found}, which may cut long prompts and ignore JSON mode and forced tools. "
        f"Replace it with {'.'.join(map(str, _OLDEST_KOBOLDCPP))} or later, or remove it and run "
        "`modelyard engine install koboldcpp`."
    )
