"""A scripted model behind OpenAI's two APIs, which frameworks reach as they would a real one.

A script is a generator for one question. It yields a tool's name and arguments, is sent the text that the framework
shows of the result, and returns its answer. A framework may end a run before that, as on a busy machine. The model
then carries on when it is told `GO_ON`, with the call whose result it has not been shown.
"""

import json
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from tests.support.http_service import Answer, run_http_service

GO_ON, OUT_OF_TURNS = "Go on.", "I have used up my turns."
# The fewest that any framework allows a question, which are OpenAI Agents'.
TURNS = 10


@dataclass
class Conversation:
    """What one question took: each call's tool, and the text that the model was shown of its result."""

    question: str
    calls: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)


class ScriptedModel:
    def __init__(self, script):
        self.url, self.conversations = "", []
        self._script, self._running, self._step, self._turns = script, None, None, 0

    def chat(self, request):
        body = request.json()
        last, offered = body["messages"][-1], [tool["function"]["name"] for tool in body["tools"]]
        said = self._next(last["role"] == "user", _text(last["content"]), offered)
        if isinstance(said, str):
            message, reason = {"content": said}, "stop"
        else:
            call = {"index": 0, "id": uuid4().hex, "type": "function", "function": said}
            message, reason = {"content": None, "tool_calls": [call]}, "tool_calls"
        part, kind = ("delta", "chat.completion.chunk") if body.get("stream") else ("message", "chat.completion")
        choice = {"index": 0, "finish_reason": reason, part: {"role": "assistant", **message}}
        reply = {"id": uuid4().hex, "object": kind, "created": 1, "model": body["model"], "choices": [choice]}
        if not body.get("stream"):
            return Answer(json=reply)
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return Answer(body=events, headers={"Content-Type": "text/event-stream"})

    def responses(self, request):
        body = request.json()
        last, offered = body["input"][-1], [tool["name"] for tool in body["tools"]]
        said = self._next(last.get("role") == "user", _text(last.get("output") or last["content"]), offered)
        if isinstance(said, str):
            content = [{"type": "output_text", "text": said, "annotations": []}]
            item = {"type": "message", "role": "assistant", "content": content}
        else:
            item = {"type": "function_call", "call_id": uuid4().hex, **said}
        done = {"id": uuid4().hex, "status": "completed"}
        return Answer(json=done | {"created_at": 1, "model": body["model"], "output": [item | done]})

    def _next(self, is_question, text, offered):
        self._turns = 1 if is_question else self._turns + 1
        if not is_question:
            self.conversations[-1].calls.append(self._step[0])
            self.conversations[-1].shown.append(text)
            self._step = self._advance(text)
        elif text.strip() != GO_ON:
            self.conversations.append(Conversation(text.strip()))
            self._running = self._script(text.strip())
            self._step = self._advance(None)
        if isinstance(self._step, str):
            return self._step
        name, arguments = self._step
        if name not in offered:
            return f"{name} is not among {offered}"
        return OUT_OF_TURNS if self._turns == TURNS else {"name": name, "arguments": json.dumps(arguments)}

    def _advance(self, shown):
        """Give the script's next call, or its answer."""
        try:
            return self._running.send(shown)
        except StopIteration as end:
            return end.value
        except Exception:
            return f"The script failed: {traceback.format_exc()!r}, after {str(shown)[:3000]!r}"


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


@contextmanager
def run_model(script):
    """`script` makes a generator from a question. The model holds one conversation at a time."""
    model = ScriptedModel(script)
    with run_http_service() as service:
        model.url = service.url
        service.on("POST", "/chat/completions", model.chat)
        service.on("POST", "/responses", model.responses)
        yield model
