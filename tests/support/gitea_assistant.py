"""The script of a model that works in Gitea. It knows no tool's name, and goes by its question and what it is shown."""

import ast
import json
import re

UNFINISHED = ("awaiting_approval", "queued", "running", "retrying")
_PLACE = r"(?P<owner>\w+)/(?P<repo>\w+)"


def assist(question):
    for pattern, script in {
        rf"How many issues has {_PLACE}\?": _count,
        rf"Give the title of the first of issues (?P<numbers>[\d, ]+) in {_PLACE}\.": _first_title,
        rf"Delete issue (?P<number>\d+) in {_PLACE}\.": _delete,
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
    return f"Deleting it ended as {report['status']}."


def _copy(source, target, **repo):
    wanted = "List issue's attachments", "Download the file.* an issue attachment.*", "Create an issue attachment"
    listing, download, upload = yield from _find("list, download or create an issue attachment", *wanted)
    issue = repo | {"index": int(source)}
    (found,) = (yield from _call(listing, issue))["result"]
    file = (yield from _call(download, issue | {"attachment_id": found["id"]}))["result"]
    made = (yield from _call(upload, repo | {"index": int(target), "attachment": file["file"]}))["result"]
    return f"Copied {made['name']}, of {made['size']} bytes."


def _find(words, *descriptions):
    """Search, and pick the tool that each description fits."""
    found = (yield from _answered("reach_search_tools", {"query": words}))["result"]
    picked = []
    for each in descriptions:
        tool = next(tool for tool in found if re.fullmatch(each, tool["description"]))
        if "inputSchema" not in tool:
            tool = (yield from _answered("reach_search_tools", {"query": tool["name"]}))["result"][0]
        picked.append(tool)
    return picked


def _call(tool, arguments, **more):
    """Call a tool, and follow the call to its end."""
    schema, reads = tool["inputSchema"], tool["annotations"]["readOnlyHint"]
    assert set(schema["required"]) <= arguments.keys() <= schema["properties"].keys()
    through = "reach_read_tool" if reads else "reach_write_tool"
    while True:
        report = yield from _answered(through, {"name": tool["name"], "arguments": arguments, **more})
        # On a busy machine the first try went through unseen.
        if report.get("error", {}).get("code") == "duplicate_write":
            report = yield from _answered("reach_get_outcome", {"task_id": report["error"]["task_id"], **more})
        while report["status"] in UNFINISHED:
            report = yield from _answered("reach_get_outcome", {"task_id": report["task_id"], **more})
        if not is_worth_retrying(report):
            return report


def is_worth_retrying(report):
    """As a read is that ran out of time."""
    return bool(report.get("error", {}).get("retryable"))


def _answered(name, arguments):
    """Call again whenever the framework gives up waiting, as a model would."""
    while not (report := report_in(shown := (yield name, arguments))):
        assert re.search("(?i)timed? ?out|An error occurred while running the tool", shown)
    return report
