"""Which labels of a knowledge base the request is nearest to."""

import asyncio
from collections.abc import Mapping

from modelyard.base.problems import UserError
from modelyard.config.schema.routing.knowledge_bases import (
    KnowledgeBase,
    PrototypeScoring,
    find_knowledge_base,
)
from modelyard.config.schema.routing.learned_signals import KbRule
from modelyard.routing.signals.learned.base import LearnedSignal
from modelyard.routing.signals.signal import Reading
from modelyard.routing.signals.view import View


class Knowledge(LearnedSignal[KbRule]):
    guards = is_essential = True  # configs use it to keep confidential requests local

    async def load(self) -> None:
        self._bases: list[KnowledgeBase] = []
        lists: dict[tuple[str, str], tuple[list[str], PrototypeScoring | None]] = {}
        for name in sorted({*(rule.kb for rule in self.rules), *self.setup.used.get("kb_metric", ())}):
            if (base := find_knowledge_base(name, self.catalog.kbs)) is None:
                raise UserError(f'There is no knowledge base "{name}". Add it to global.model_catalog.kbs.')
            exemplars = await asyncio.to_thread(_exemplars, base)
            for rule in self.rules:
                if rule.kb == name and rule.target.kind == "label" and rule.target.value not in exemplars:
                    raise UserError(f'"{name}" has no label "{rule.target.value}": {", ".join(exemplars)}.')
            self._bases.append(base)
            lists |= {
                (name, label): (phrases, base.prototype_scoring) for label, phrases in exemplars.items()
            }
        self._banks = await self.load_banks(lists)

    async def measure(self, view: View) -> Reading:
        vector, banks = await self.ranking_vector(view), await self._banks.get()
        reading = Reading(kind="similarity")
        for base in self._bases:
            scores = {
                label: self.embedder.scale.similarity(bank.score(vector))
                for (name, label), bank in banks.items()
                if name == base.name
            }
            self._judge(base, scores, reading)
        return reading

    def _judge(self, base: KnowledgeBase, scores: Mapping[str, float], reading: Reading) -> None:
        def best_of(labels: tuple[str, ...]) -> float:
            return max((scores.get(label, 0) for label in labels), default=0)

        passed = [
            it for it, score in scores.items() if score >= base.label_thresholds.get(it, base.threshold)
        ]
        top, *rest = sorted(scores, key=scores.__getitem__, reverse=True)
        lead = base.prototype_scoring.margin_threshold if base.prototype_scoring else 0
        winners = [top] if not rest or scores[top] - scores[rest[0]] >= lead else []
        reading.metrics[base.name, "best_score"] = scores[top]
        reading.metrics[base.name, "best_matched_score"] = best_of(tuple(passed))
        for metric in base.metrics:
            more, less = base.groups[metric.positive_group], base.groups[metric.negative_group]
            reading.metrics[base.name, metric.name] = best_of(more) - best_of(less)
        for rule in self.rules:
            if rule.kb == base.name:
                labels = (
                    base.groups[rule.target.value] if rule.target.kind == "group" else (rule.target.value,)
                )
                reading.values[rule.name] = best_of(labels)
                if any(label in labels for label in (winners if rule.match == "best" else passed)):
                    reading.matches[rule.name] = max(0, best_of(labels))


def _exemplars(base: KnowledgeBase) -> dict[str, list[str]]:
    from modelyard.classifiers.phrases import built_in_exemplars

    try:
        return base.read_exemplars() or built_in_exemplars(base.name)
    except (OSError, ValueError) as error:
        raise UserError(f'The knowledge base "{base.name}" cannot be read: {error}') from error
