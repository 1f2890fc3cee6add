"""Separates what a person wrote from the blocks that a coding agent puts into the same message."""

import re

_BLOCKS = {
    "Claude Code": """system-reminder ide_opened_file ide_selection ide_diagnostics command-message
        command-name local-command-caveat local-command-stdout local-command-stderr bash-stdout bash-stderr
        task-notification user-prompt-submit-hook""",
    "Codex": """environment_context user_instructions INSTRUCTIONS skill turn_aborted user_shell_command
        subagent_notification""",
    "Gemini CLI": "session_context loaded_context hook_context state_snapshot",
    "Cline, Roo Code and Kilo Code": """environment_details file_content folder_content workspace_diagnostics
        explicit_instructions""",
    "Cursor": "user_info additional_data attached_files project_layout git_status system_reminder",
    "GitHub Copilot": "environment_info workspace_info editorContext reminderInstructions",
}
_OPENING = re.compile(rf"<({'|'.join(' '.join(_BLOCKS.values()).split())})(?: [^<>]{{0,500}})?>")
_NOTICE = re.compile(r"(?m)^(?:# AGENTS\.md instructions\b.*|\[Request interrupted by user.*\])$")
# Whole messages, with no tags.
_AGENTS_OWN = (
    "This is the Gemini CLI. We are setting up the context",
    "Here is the user's editor context as a JSON object",
    "Here is a summary of changes in the user's editor context",
    "System: Please continue.",
)
_REQUEST_FOLLOWS = "## My request for Codex:"
_FILES_FOLLOW = "--- Content from referenced files ---"
# Some agents tag the person's words instead. People write Cline's tags too, so those need other evidence.
_QUOTE = re.compile("<(user_query|userRequest|command-args)>")
_CLINE_QUOTE = re.compile("<(task|feedback|answer|user_message)>")
# Cline and its forks call tools in plain text, and send each result as a user message.
is_result_in_text = re.compile(r"\[\w+(?: [^\n]{0,2000})?\] Result:|\[ERROR\] You did not use a tool").match


def written_by_person(text: str) -> str:
    """A user message without its wrappers: empty if the agent wrote all of it, and `text` if none."""
    if text.startswith(_AGENTS_OWN):
        return ""
    rest, _ = _split(text, _OPENING)
    if is_result_in_text(rest):
        return "\n".join(_split(rest, _CLINE_QUOTE)[1])
    if quoted := _split(rest, _CLINE_QUOTE if "<environment_details>" in text else _QUOTE)[1]:
        return "\n".join(quoted)
    rest = rest.rpartition(_REQUEST_FOLLOWS)[2].partition(_FILES_FOLLOW)[0]
    if "# AGENTS.md" in rest or "[Request interrupted" in rest:
        rest = _NOTICE.sub("", rest)
    return text if len(rest) == len(text) else rest.strip()


def _split(text: str, opening: re.Pattern[str]) -> tuple[str, list[str]]:
    """The text outside these elements, and the text inside each. A tag that is never closed is plain text."""
    outside, inside, unclosed, start = [], [], set(), 0
    position = 0
    while tag := opening.search(text, position):
        closing, position = f"</{tag[1]}>", tag.end()
        if closing in unclosed or (end := text.find(closing, position)) < 0:
            unclosed.add(closing)
            continue
        outside.append(text[start : tag.start()])
        inside.append(text[position:end].strip())
        start = position = end + len(closing)
    return "".join([*outside, text[start:]]), inside
