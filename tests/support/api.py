"""The REST API as an agent's host application uses it."""

import httpx

from reach_base import exact_json
from tests.support.programs import wait_until


class Reply(dict):
    """The JSON of a reply, with its HTTP side attached."""

    def __init__(self, response):
        super().__init__(exact_json.loads(response.content))
        self.http = response.status_code
        self.headers = response.headers
        self.text = response.text

    @property
    def outcome(self):
        """HTTP status, call status and error code, for one assertion."""
        return self.http, self["status"], self["error"] and self["error"]["code"]


class Api:
    def __init__(self, url, key):
        self.key = key
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.Client(
            base_url=url, headers=headers, timeout=60, trust_env=False, verify=False, limits=limits
        )

    def get(self, path, **query):
        return Reply(self.http.get(path, params=query))

    def post(self, path, body=None, **options):
        content = body if isinstance(body, bytes | None) else exact_json.dumps(body)
        return Reply(self.http.post(path, content=content, **options))

    def call(self, capability, params=None, *, background=False, **fields):
        body = {"capability": capability, "params": params or {}, **fields}
        return self.post("/v1/call", body | {"async": True} if background else body)

    def task(self, reply, **query):
        return self.get(f"/v1/tasks/{reply['task_id']}", **query)

    def finished(self, reply):
        ended = self.task(reply, wait=30)
        assert ended.http == 200, ended
        return ended

    def reaches(self, reply, status):
        wait_until(lambda: self.task(reply)["status"] == status, what=f"the call to be {status}")

    def cancel(self, reply):
        return self.post(f"/v1/tasks/{reply['task_id']}/cancel")

    def tool_names(self):
        return [tool["name"] for tool in self.get("/v1/tools")["tools"]]
