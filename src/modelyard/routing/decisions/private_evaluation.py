"""Judges the rules of `private_only` decisions on everything that would be forwarded.

A condition holds if it holds anywhere in the request. A negated one holds if it does for any of the user's
turns. So more text never turns a match into a miss, and a conversation that was private stays private.
Other decisions read the same signals on the latest turn, in an evaluation of their own.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from modelyard.classifiers.windows import overlapping, plain
from modelyard.routing.decisions.evaluation import Evaluation
from modelyard.routing.decisions.rule_tree import Leaf, RuleBook, RuleNode, each_bit
from modelyard.routing.signals.follow_ups import is_follow_up
from modelyard.routing.signals.signal import Cost, Signal, SignalScope
from modelyard.routing.signals.view import View

_WINDOW = 600  # characters; no signal that samples takes fewer
_MOST_PASSAGES = 10_000  # with more, the rule cannot be judged
_LARGEST_GATHERED_INLINE = 32_000
_PASSAGES_BETWEEN_PAUSES = 16
# A setting such as "temperature: 0.7" has no subject or language to classify.
_is_setting = re.compile(r"\w+: [\w.:/+-]{0,40}", re.ASCII).fullmatch

T = TypeVar("T")


class PrivateEvaluation(Evaluation):
    """Evaluates the latest turn, and keeps a further `Evaluation` for each other text that it searches."""

    def __init__(
        self,
        book: RuleBook,
        signals: Mapping[str, Signal | None],
        view: View,
        rules: Sequence[RuleNode],
        private_signals: Mapping[str, Signal | None],
    ) -> None:
        """`rules` are the private decisions', and `private_signals` may leave out what they do not use."""
        super().__init__(book, signals, view)
        self.undecided = 0  # leaves that could not be judged in some text
        self.guard_failures: dict[str, str] = {}  # why, where the document does not say what to do then
        self._rules = rules
        self._private_signals = private_signals
        self._found: dict[tuple[int, bool], bool | None] = {}
        self._whole: Evaluation | None = None
        self._passages: dict[str, Evaluation] = {}
        self._is_private: bool | None = None

    async def settle_anywhere(self, tree: RuleNode) -> bool | None:
        """None if the tree hangs on a signal that failed."""
        return await self._holds(tree, True, may_ask_remote=True)

    async def _read(self, kind: str) -> None:
        self.view.require_readable()
        before = self.view.may_be_private
        if self._cost(kind) is Cost.REMOTE and await self._may_be_private():
            self.view.may_be_private = True
        try:
            if kind not in self.readings:  # or a private decision has just needed it
                await super()._read(kind)
        finally:
            self.view.may_be_private = before

    async def _may_be_private(self) -> bool:
        """Asked before text goes to another machine. Whatever can be judged here is judged first."""
        if self._is_private is None:
            self._is_private = False  # a private rule may itself need a remote signal
            here = [await self._holds(tree, True, may_ask_remote=False) for tree in self._rules]
            self._is_private = True in here
            for tree in self._rules:
                self._is_private = self._is_private or await self.settle_anywhere(tree) is not False
        return self._is_private

    async def _holds(self, tree: RuleNode, wanted: bool, *, may_ask_remote: bool) -> bool | None:
        needs_all = wanted != tree.is_negated  # an AND holds with all of its parts, and fails with any
        parts: list[tuple[Cost, Callable[[], Awaitable[bool | None]]]] = [
            (self._highest_cost(bit), partial(self._somewhere, bit, value, may_ask_remote))
            for leaves, value in ((tree.holding, needs_all), (tree.failing, not needs_all))
            for bit in each_bit(leaves)
        ]
        parts += [
            (
                self._highest_cost(child.open_leaves(0, 0)),
                partial(self._holds, child, needs_all, may_ask_remote=may_ask_remote),
            )
            for child in tree.children
        ]
        outcome: bool | None = needs_all
        for _, judge in sorted(parts, key=lambda part: part[0]):
            if (truth := await judge()) is None:
                outcome = None
            elif truth != needs_all:
                return truth
        return outcome

    async def _somewhere(self, bit: int, value: bool, may_ask_remote: bool) -> bool | None:
        """Whether a leaf has this value for some part of the request."""
        if self._highest_cost(bit) is Cost.REMOTE:
            if not may_ask_remote:
                return None
            await self._may_be_private()
        if (bit, value) not in self._found:
            self._found[bit, value] = await self._search(bit, value)
        return self._found[bit, value]

    async def _search(self, bit: int, value: bool) -> bool | None:
        condition = RuleNode(holding=bit) if value else RuleNode(failing=bit)
        async for place in self._places(bit, value):
            truth = await place.settle(condition) if place else None
            if truth is None:
                self.undecided |= bit
                if place:
                    self.guard_failures |= place.failures(bit & ~self.book.with_on_error, of_guards=True)
            if truth is not False:
                return truth
        leaf = self.book.leaves[bit]
        # A `pii` rule has a setting of its own for attachments.
        reads_text = any(self._scope(kind) is not SignalScope.REQUEST for kind in leaf.needs - {"pii"})
        if value and reads_text and await self._gather(lambda view: view.has_unreadable_media):
            self.undecided |= bit
            return None
        return False

    async def _places(self, bit: int, value: bool) -> AsyncIterator[Evaluation | None]:
        """Where to look, the likeliest first. None stands for more than can be read."""
        leaf = self.book.leaves[bit]
        scopes = {self._scope(kind) for kind in leaf.needs}
        yield self
        if scopes <= {SignalScope.REQUEST}:
            return
        if SignalScope.SAMPLE not in scopes:
            yield await self._seeded(await self._everything(), leaf)
            if value and not bit & self.book.derived and self._only_grows(leaf):
                return
        texts = await self._gather(_windows if value and SignalScope.SAMPLE in scopes else _turns)
        for number, text in enumerate(texts[:_MOST_PASSAGES], 1):
            if text not in self._passages:
                self._passages[text] = Evaluation(self.book, self._private_signals, self.view.saying([text]))
            yield await self._seeded(self._passages[text], leaf)
            if number % _PASSAGES_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        if len(texts) > _MOST_PASSAGES:
            yield None

    async def _everything(self) -> Evaluation:
        if self._whole is None:
            view = self.view.saying(await self._gather(_spellings), is_everything=True)
            self._whole = Evaluation(self.book, self._private_signals, view)
        return self._whole

    async def _seeded(self, place: Evaluation, leaf: Leaf) -> Evaluation:
        """With the readings that are the same for every text."""
        for kind in self._signals:
            if kind in leaf.needs and kind not in place.readings and self._scope(kind) is SignalScope.REQUEST:
                if kind not in self.readings:
                    await self._read(kind)
                place.note(kind, self.readings[kind])
        if self._is_private:
            place.view.may_be_private = True
        return place

    async def _gather(self, work: Callable[[View], T]) -> T:
        is_large = len(self.view.call.raw) > _LARGEST_GATHERED_INLINE
        return await asyncio.to_thread(work, self.view) if is_large else work(self.view)

    def _only_grows(self, leaf: Leaf) -> bool:
        signal = self._signals[leaf.type]
        return signal is not None and signal.matches_by_finding(leaf.name)

    def _scope(self, kind: str) -> SignalScope:
        signal = self._signals.get(kind)
        return signal.scope if signal else SignalScope.REQUEST

    def _cost(self, kind: str) -> Cost:
        signal = self._signals.get(kind)
        return signal.cost if signal else Cost.LOOKUP

    def _highest_cost(self, leaves: int) -> Cost:
        return max(map(self._cost, self._needs(leaves)), default=Cost.LOOKUP)


def _spellings(view: View) -> list[str]:
    """Each text as it is written and as a model reads it: a JSON escape would hide the word after it."""
    return list(dict.fromkeys(spelling for text in view.forwarded for spelling in (text, plain(text))))


def _turns(view: View) -> list[str]:
    """A turn such as "go on" was judged with the one before it."""
    substantial = (
        turn
        for turns in (view.user_turns, view.written_turns)
        for number, turn in enumerate(turns)
        if not (number and is_follow_up(turn))
    )
    return list(dict.fromkeys(substantial))


def _windows(view: View) -> list[str]:
    """Whole turns too, which are sampled as they were when they were the latest."""
    texts = (text for text in view.forwarded if not _is_setting(text))
    windows = (window for text in texts for window in overlapping(plain(text), _WINDOW))
    return list(dict.fromkeys([*view.user_turns, *view.written_turns, *windows]))
