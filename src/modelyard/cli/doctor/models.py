"""Whether the local models have their files, their engines and the memory that they need."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.base.shell import shell_words
from modelyard.base.sizes import readable_size
from modelyard.cli.doctor import Finding
from modelyard.config.specs import Config
from modelyard.local.catalog import Catalog, read_catalog
from modelyard.local.engines.model_files import find_file
from modelyard.local.install.binaries import Binary
from modelyard.local.machine.hardware import detect_hardware
from modelyard.local.process_specs import KcppsSpec, ProcessSpec
from modelyard.local.survey import default_family, engine_warning
from modelyard.protocols.errors import GatewayError


def read_models(config: Config) -> Catalog:
    return read_catalog(config, default_family(config.document)[0], Catalog(), is_new_config=True)


def check_files(config: Config, catalog: Catalog) -> Iterator[Finding]:
    yield from ((problem.severity, problem.located) for problem in catalog.problems)
    sound = 0
    for entry in catalog.entries.values():
        findings = [finding for spec in entry.processes for finding in _dry_run(spec)]
        findings += [("error", entry.refusal(task).message) for task in entry.tasks - entry.specs.keys()]
        sound += all(verdict != "error" for verdict, _ in findings)
        yield from findings
    models = config.document.models
    folder = " and ".join(str(each) for each in models.folders if each.is_dir()) or models.folder_for_new()
    if catalog.entries or config.models:
        yield "ok", f"Usable local models in {folder}: {sound}. Provider models: {len(config.models)}."
    else:
        remedy = "Get one with `modelyard pull OWNER/REPO` or `modelyard add FILE`."
        yield "warning", f"There are no models in {folder} or in the document. {remedy}"


def check_engines(catalog: Catalog) -> Iterator[Finding]:
    found: set[Binary] = set()
    lacking: dict[str, list[str]] = {}
    for spec in _parts(catalog):
        if isinstance(spec, KcppsSpec):
            try:
                found.add(spec.binary())
            except UserError as error:
                lacking.setdefault(str(error), []).append(spec.config.id)
    for binary in sorted(found, key=lambda each: each.path):
        warning = engine_warning(binary)
        yield ("warning", warning) if warning else ("ok", f"{binary.engine}: {binary.path} ({binary.source})")
    for reason, names in lacking.items():
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield "error", f'For "{names[0]}"{others}: {reason}'
    if not found and not lacking:
        yield "ok", "No model needs one."


def check_memory(catalog: Catalog) -> Iterator[Finding]:
    machine = detect_hardware()
    yield "ok", f"RAM: {readable_size(machine.ram_free)} free of {readable_size(machine.ram_total)}."
    for gpu in machine.gpus:
        yield "ok", f"{gpu.name}: {readable_size(gpu.free)} free of {readable_size(gpu.total)}."
    for spec in _parts(catalog):
        try:
            needed = spec.estimate().on(machine).ram
        except GatewayError:
            continue  # check_files reports it
        if needed > machine.ram_total:
            name = spec.footprint.config_id
            fact = f'"{name}" needs about {readable_size(needed)} of RAM, more than there is.'
            yield "warning", f"{fact} Use a smaller quant, or lower its contextsize."


def _parts(catalog: Catalog) -> Iterator[ProcessSpec]:
    return (spec for entry in catalog.entries.values() for spec in entry.processes)


def _dry_run(spec: ProcessSpec) -> list[Finding]:
    """Builds the command as a load would, without running it."""
    name = spec.footprint.config_id
    if isinstance(spec, KcppsSpec):
        assets = (asset for group in spec.config.assets.values() for asset in group)
        if absent := [it for it in assets if (it.is_url or it.digest) and not find_file(spec.config, it)]:
            remedy = f"Run `modelyard resolve {shell_words(spec.config.file)}`."
            return [("warning", f'"{name}" needs {absent[0].name}, which is not here yet. {remedy}')]
        try:
            spec.binary()
        except UserError:
            return [("error", f'"{name}" has no engine. See Engines, below.')]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            warnings = spec.prepare(0, Path(scratch), None).launch.warnings
    except GatewayError as error:
        return [("error", error.message)]
    return [("warning", f'Model "{name}": {warning}') for warning in warnings]
