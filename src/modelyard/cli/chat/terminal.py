"""The chat: reads a line, obeys it or sends it, and shows the answer."""

import contextlib
import re

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from rich.console import Console

from modelyard.base.folders import cache_folder
from modelyard.base.problems import UserError
from modelyard.cli.chat.conversation import ChatSession
from modelyard.cli.chat.display import AnswerDisplay
from modelyard.cli.chat.images import attach_images
from modelyard.cli.connect.models import prepare_model
from modelyard.cli.output import printable_lines

_HELP = '''\
/clear          Forget this conversation
/model NAME     Go on with another model
/system TEXT    Set the system prompt; without text, remove it
/speed          Show or hide each answer's speed
/bye            Leave; so does Ctrl+D

Ctrl+C stops an answer. Alt+Enter starts a new line, and so does Enter between """ and """.
Up and Ctrl+R find earlier prompts. To show the model an image, write its path.'''
_COMMAND = re.compile(r"/([a-z?]+)(?:\s+(.*))?", re.DOTALL)
_QUOTES = '"""'


class TerminalChat:
    def __init__(self, conversation: ChatSession, *, shows_speed: bool) -> None:
        self._conversation, self._shows_speed = conversation, shows_speed
        self._console = Console(markup=False, highlight=False, emoji=False)

    def run(self) -> None:
        self._switch_to(self._conversation.model)
        session: PromptSession[str] = PromptSession(
            ">>> ", history=_history(), multiline=True, prompt_continuation="... ", key_bindings=_keys()
        )
        with contextlib.suppress(EOFError):
            while True:
                try:
                    self._take(session.prompt().strip())
                except KeyboardInterrupt:
                    self._note("Ctrl+D or /bye leaves.")
                except (UserError, OSError) as error:
                    self._note(str(error), "red")

    def _take(self, line: str) -> None:
        if command := _COMMAND.fullmatch(line):
            self._obey(command[1], command[2] or "")
        elif text := line[3:-3].strip() if line.startswith(_QUOTES) else line:
            self._answer(text)

    def _answer(self, text: str) -> None:
        conversation = self._conversation
        try:
            with contextlib.closing(conversation.ask(text, attach_images(text))) as pieces:
                AnswerDisplay(self._console).show(pieces)
        except KeyboardInterrupt:
            self._note("Stopped.")
            return
        if conversation.is_cut_short:
            self._note("The answer was cut short by the model's context size or output limit.")
        if self._shows_speed:
            self._note(conversation.speed)

    def _obey(self, command: str, text: str) -> None:
        match command:
            case "bye" | "exit" | "quit":
                raise EOFError
            case "clear":
                self._conversation.turns.clear()
                self._note("The conversation is forgotten.")
            case "model" | "load":
                self._switch_to(text or self._conversation.model)
            case "system":
                self._conversation.system = text
                self._note("The system prompt is set." if text else "There is no system prompt now.")
            case "speed":
                self._shows_speed = not self._shows_speed
                self._note(f"Speed is {'shown' if self._shows_speed else 'hidden'}.")
            case "help" | "?":
                self._note(_HELP, "none")
            case _:
                raise UserError(f"There is no command /{command}. /help lists them.")

    def _switch_to(self, model: str) -> None:
        self._conversation.model = prepare_model(self._conversation.client, model)["id"]
        self._note(f"Chatting with {self._conversation.model}. /help lists the commands.")

    def _note(self, text: str, style: str = "dim") -> None:
        self._console.print(printable_lines(text), style=style, end="\n\n")


def _history() -> History:
    file = cache_folder() / "chat-history-v1"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(file)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send(event: KeyPressEvent) -> None:
        text = event.current_buffer.text.strip()
        if text.startswith(_QUOTES) and not text[3:].endswith(_QUOTES):
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys
