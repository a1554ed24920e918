"""A scripted model behind OpenAI's two APIs, which frameworks reach as they would a real one.

A script is a generator for one question. It yields a tool's name and arguments, is sent the text that the framework
shows of the result, and returns its answer.
"""

import json
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from tests.support.http_service import Answer, run_http_service


@dataclass
class Conversation:
    """What one question took: each call's tool, and the text that the model was shown of its result."""

    question: str
    calls: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)


class ScriptedModel:
    def __init__(self, script):
        self.url, self.conversations = "", []
        self._script, self._running = script, None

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
        if is_question:
            self.conversations.append(Conversation(text.strip()))
            self._running = self._script(text.strip())
        else:
            self.conversations[-1].shown.append(text)
        try:
            name, arguments = self._running.send(None if is_question else text)
            assert name in offered, f"{name} is not among {offered}"
        except StopIteration as end:
            return end.value
        except Exception:
            return f"The script failed: {traceback.format_exc()!r}, after {text[:3000]!r}"
        self.conversations[-1].calls.append(name)
        return {"name": name, "arguments": json.dumps(arguments)}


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
