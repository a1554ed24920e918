"""An agent works in a real Gitea that was registered by a manifest."""

from tests.support.api import Api
from tests.support.gitea import run_gitea

MANIFEST = """
services:
  - {name: gitea, adapter: http, config: {base_url: "API_URL"}}
credentials:
  - {name: gitea-token, service: gitea, type: bearer, secret_env: GITEA_TOKEN}
capabilities:
  - name: create_repo
    input_schema: {type: object, required: [name], properties: {name: &text {type: string}, private: {type: boolean}}}
    endpoint_config: {service: gitea, method: POST, path: /user/repos}
  - name: get_repo
    input_schema: {type: object, required: [owner, repo], properties: &repo {owner: *text, repo: *text}}
    endpoint_config: {service: gitea, path: "/repos/{owner}/{repo}"}
  - name: create_issue
    input_schema: {type: object, required: [owner, repo, title], properties: {<<: *repo, title: *text, body: *text}}
    endpoint_config: {service: gitea, method: POST, path: "/repos/{owner}/{repo}/issues"}
  - name: get_issue
    input_schema: {type: object, required: [owner, repo, number], properties: {<<: *repo, number: {type: integer}}}
    endpoint_config: {service: gitea, path: "/repos/{owner}/{repo}/issues/{number}"}
agents:
  - {name: builder}
  - {name: stranger}
grants:
  - {subject: builder, action: "*", resource: "gitea/*"}
"""


def test_only_the_granted_agent_creates_and_reads_a_repository_and_an_issue(installation):
    with run_gitea() as gitea:
        (installation.folder / "gitea.yaml").write_text(MANIFEST.replace("API_URL", gitea.api_url))
        installation.run("apply", "gitea.yaml", GITEA_TOKEN=gitea.token)
        builder, stranger = (Api(installation.url, installation.key(name)) for name in ("builder", "stranger"))
        installation.start()
        repo, text = {"owner": gitea.user, "repo": "plans"}, {"title": "Ship to 上海", "body": 'Say "when" & <how>.'}

        assert builder.call("create_repo", {"name": "plans", "private": True}).outcome == (200, "success", None)
        issue = repo | {"number": builder.call("create_issue", repo | text)["result"]["number"]}

        assert builder.call("get_repo", repo)["result"]["full_name"] == f"{gitea.user}/plans"
        assert builder.call("get_issue", issue)["result"].items() >= text.items()
        taken = builder.call("create_repo", {"name": "plans"})
        assert (taken["status"], taken["error"]["kind"], taken["error"]["upstream"]["status"]) == (
            *("failed", "business", 409),
        )

        attempts = {"create_repo": {"name": "mine"}, "get_repo": repo, "create_issue": repo | text, "get_issue": issue}
        assert {stranger.call(*attempt).outcome[:2] for attempt in attempts.items()} == {(403, "denied")}
        assert stranger.tool_names() == []
        assert [(found["name"], found["open_issues_count"]) for found in gitea.get("/user/repos").json()] == [
            ("plans", 1)
        ]
        assert installation.rows("SELECT DISTINCT agent FROM calls_call") == [("builder",)]
        assert gitea.token not in installation.logs()
