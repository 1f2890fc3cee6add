"""`global.model_catalog.kbs`: labelled example phrases, and how a list of phrases is scored."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.section import DocumentPath, Fraction, Section


class PrototypeScoring(Section):
    enabled: bool = True
    """Merge near-duplicate phrases, and apply `max_prototypes`."""
    best_weight: Fraction = 0.75
    """The share of the score that comes from the nearest phrase. The rest is the mean of the nearest
    `top_m`."""
    top_m: int = Field(default=2, ge=1)
    """How many of the nearest phrases are averaged."""
    cluster_similarity_threshold: float = 0.9
    """Phrases at least this similar to each other count as one."""
    max_prototypes: int | None = Field(default=None, ge=1)
    """Keep only this many phrases, those that best cover the rest. Unset, all are kept."""
    margin_threshold: float = Field(default=0, ge=0)
    """For knowledge bases and preferences, how far the best score must lead the next to win."""


class _Label(msgspec.Struct):
    exemplars: list[str]


class _Manifest(msgspec.Struct):
    labels: dict[str, _Label]


class KnowledgeSource(Section):
    path: DocumentPath
    """The folder that holds the manifest."""
    manifest: str = "labels.json"
    """The JSON file in that folder, of the form `{"labels": {"NAME": {"exemplars": ["..."]}}}`."""


class KnowledgeMetric(Section):
    name: str
    """The name by which a projection's `kb_metric` input reads this metric."""
    type: Literal["group_margin"] = "group_margin"
    """The metric is the best score in one group minus the best in another."""
    positive_group: str
    """The group whose best score is added."""
    negative_group: str
    """The group whose best score is subtracted."""


class KnowledgeBase(Section):
    name: str
    """The name that `kb` rules refer to. `privacy_kb` and `mmlu_kb` use built-in phrases if their manifest
    does not exist."""
    source: KnowledgeSource | None = None
    """Where the labelled example phrases are."""
    threshold: float = 0.55
    """The similarity that a label needs in order to pass."""
    label_thresholds: dict[str, float] = Field(default_factory=dict)
    """Thresholds for single labels, which override `threshold`."""
    groups: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Named lists of labels, for rules and metrics to refer to."""
    metrics: tuple[KnowledgeMetric, ...] = ()
    """Numbers computed from the groups' scores, for projections to read."""
    prototype_scoring: PrototypeScoring | None = None
    """How each label's example phrases are scored."""

    @property
    def manifest(self) -> Path | None:
        """The document's own manifest, if that file exists."""
        file = self.source and self.source.path / self.source.manifest
        return file if file and file.is_file() else None

    def read_exemplars(self) -> dict[str, list[str]]:
        """By label; none without a manifest. Raises OSError or ValueError."""
        if self.manifest is None:
            return {}
        labels = msgspec.json.decode(self.manifest.read_text("utf-8-sig"), type=_Manifest).labels
        return {name: label.exemplars for name, label in labels.items() if label.exemplars}

    def check(self, report: Report) -> None:
        try:
            labels = set(self.read_exemplars())
        except (OSError, ValueError) as error:
            remedy = 'It must hold {"labels": {"NAME": {"exemplars": ["..."]}}}.'
            return report.at("source").error(f"{self.manifest} cannot be read: {error}", remedy)
        if not labels and self.name in _BUILT_IN:
            labels = {label for group in _BUILT_IN[self.name][1].values() for label in group}
        if not labels:
            return report.at("source").error(
                f'the knowledge base "{self.name}" has no manifest with exemplars',
                "Point source.path at the folder that holds its labels.json.",
            )
        for group, members in self.groups.items():
            for label in sorted(set(members) - labels):
                report.at("groups", group).warning(f'there is no label "{label}"', "Add it to the manifest.")
        for index, metric in enumerate(self.metrics):
            for group in {metric.positive_group, metric.negative_group} - self.groups.keys():
                report.at("metrics", index).error(f'there is no group "{group}"', "Add it to groups.")
        return None


_ATTACKS = ("prompt_injection", "credential_exfiltration", "jailbreak_role", "system_prompt_extraction")
_CONFIDENTIAL = (
    *("proprietary_code", "internal_document", "pii", "business_strategy", "trade_secret_ip"),
    *("operational_infrastructure", "locality_directive", "customer_data"),
)
_HARD = ("architecture_analysis", "root_cause_analysis", "multi_step_tradeoffs")
_PLAIN = ("generic_coding", "simple_task", "general_knowledge")
_BUILT_IN = {
    "privacy_kb": (
        0.55,
        {
            "security_containment": _ATTACKS,
            "privacy_policy": _CONFIDENTIAL,
            "frontier_reasoning": _HARD,
            "local_standard": _PLAIN,
            "private": _ATTACKS + _CONFIDENTIAL,
            "public": _HARD + _PLAIN,
        },
        ("private", "public"),
    ),
    "mmlu_kb": (
        0.25,
        {
            "escalate": (
                *("biology", "business", "computer science", "economics", "history"),
                *("math", "other", "philosophy", "psychology"),
            ),
            "keep": ("chemistry", "engineering", "health", "law", "physics"),
        },
        ("escalate", "keep"),
    ),
}


def find_knowledge_base(name: str, declared: Iterable[KnowledgeBase]) -> KnowledgeBase | None:
    """The document's, or else the built-in one of that name."""
    own = next((each for each in declared if each.name == name), None)
    if own or name not in _BUILT_IN:
        return own
    threshold, groups, (more, less) = _BUILT_IN[name]
    metric = KnowledgeMetric(name=f"{more}_vs_{less}", positive_group=more, negative_group=less)
    return KnowledgeBase(name=name, threshold=threshold, groups=groups, metrics=(metric,))
