"""The script of a model that works in Gitea. It knows no tool's name, and goes by its question and what it is shown."""

import ast
import json
import re

RUNNING = ("queued", "running", "retrying")
UNFINISHED = ("awaiting_approval", *RUNNING)
# With a search, the call and the answer, that makes the ten turns which OpenAI Agents allows.
MOST_POLLS = 7
_PLACE = r"(?P<owner>\w+)/(?P<repo>\w+)"


def assist(question):
    for pattern, script in {
        rf"How many issues has {_PLACE}\?": _count,
        rf"Give the title of the first of issues (?P<numbers>[\d, ]+) in {_PLACE}\.": _first_title,
        rf"Delete issue (?P<number>\d+) in {_PLACE}\.": _delete,
        r"What became of task (?P<task_id>\w+)\?": _follow,
        rf"Copy the attachment of issue (?P<source>\d+) to issue (?P<target>\d+) in {_PLACE}\.": _copy,
    }.items():
        if asked := re.fullmatch(pattern, question):
            return script(**asked.groupdict())
    raise AssertionError(question)


def report_in(shown):
    """Read what a framework shows of a result. None if it says only that it gave up waiting."""
    # LlamaIndex shows the repr of the whole MCP result.
    if quoted := re.match(r"""meta=.*? content=\[TextContent\(type='text', text=('(?:[^'\\]|\\.)*')""", shown):
        shown = ast.literal_eval(quoted[1])
    return json.loads(shown) if shown.startswith("{") else None


def _count(**repo):
    (tool,) = yield from _find("list the issues of a repository", "List a repository's issues")
    report = yield from _call(tool, repo | {"state": "all"}, select="length(@)")
    return f"It has {report['more']['total'] if 'more' in report else report['result']}."


def _first_title(numbers, **repo):
    (tool,) = yield from _find("get an issue", "Get an issue")
    missing = []
    for number in map(int, numbers.split(",")):
        report = yield from _call(tool, repo | {"index": number}, select="{title: title}")
        if report["status"] == "success":
            return f"{report['result']['title']}, after {missing}."
        missing.append(report["error"]["upstream"]["status"])
    return "There is none."


def _delete(number, **repo):
    (tool,) = yield from _find("delete an issue", "Delete an issue")
    report = yield from _call(tool, repo | {"index": int(number)})
    return (yield from _follow(report["task_id"], report))


def _follow(task_id, report=None):
    for _ in range(MOST_POLLS):
        if report and report["status"] not in UNFINISHED:
            break
        report = report_in((yield "reach_get_outcome", {"task_id": task_id})) or report
    status = report["status"] if report else "running"
    return f"Task {task_id} is {'unfinished' if status in UNFINISHED else status}."


def _copy(source, target, **repo):
    wanted = "List issue's attachments", "Download the file.* an issue attachment.*", "Create an issue attachment"
    listing, download, upload = yield from _find("list, download or create an issue attachment", *wanted, limit=12)
    issue = repo | {"index": int(source)}
    (found,) = (yield from _call(listing, issue))["result"]
    file = (yield from _call(download, issue | {"attachment_id": found["id"]}))["result"]
    made = (yield from _call(upload, repo | {"index": int(target), "attachment": file["file"]}))["result"]
    return f"Copied {made['name']}, of {made['size']} bytes."


def _find(words, *descriptions, limit=6):
    """Search once, and pick the tool that each description fits."""
    found = (yield from _answered("reach_search_tools", {"query": words, "limit": limit}))["result"]
    return [next(tool for tool in found if re.fullmatch(each, tool["description"])) for each in descriptions]


def _call(tool, arguments, **more):
    schema, reads = tool["inputSchema"], tool["annotations"]["readOnlyHint"]
    assert set(schema["required"]) <= arguments.keys() <= schema["properties"].keys()
    through = "reach_read_tool" if reads else "reach_write_tool"
    report = yield from _answered(through, {"name": tool["name"], "arguments": arguments, **more})
    # On a busy machine the first try went through unseen, or the call is not over yet.
    if report.get("error", {}).get("code") == "duplicate_write":
        report = yield from _answered("reach_get_outcome", {"task_id": report["error"]["task_id"], "wait_seconds": 0})
    while report["status"] in RUNNING:
        report = yield from _answered("reach_get_outcome", {"task_id": report["task_id"], **more})
    return report


def _answered(name, arguments):
    """Call again whenever the framework gives up waiting, as a model would."""
    while not (report := report_in(shown := (yield name, arguments))):
        assert re.search("(?i)timed? ?out|An error occurred while running the tool", shown)
    return report
