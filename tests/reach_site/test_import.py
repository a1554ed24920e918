"""`reach import`, as it is typed."""

import base64
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from reach_base import exact_json
from registry.models import Capability, Credential, ImportedOperation, Service
from tests.support import cast
from tests.support.api import Api
from tests.support.descriptions import NOWHERE, openapi, operation, parameter
from tests.support.gitea import run_gitea
from tests.support.graphql_shop import GraphqlShop
from tests.support.installation import REACH, Installation
from tests.support.remote_calls import register, run_behind_http

PATHS = {
    "/bins": {"get": operation("list_bins", tags=["Bins"]), "post": operation("add_bin"), "trace": {}},
    "/zones": {"get": operation("list_zones")},
}


@pytest.fixture
def reach(request, store, tmp_path):
    """The command, on the tests' own store, in a folder that holds api.json."""
    (tmp_path / "api.json").write_bytes(exact_json.dumps(openapi(PATHS, servers=[{"url": NOWHERE}])))
    return Installation(request.config.store, tmp_path)


def states():
    return dict(Capability.objects.values_list("name", "state"))


def test_a_dry_run_prints_what_would_happen_and_changes_nothing(reach):
    done = reach.run("import", "api.json", "--service", "depot", "--dry-run")
    assert "+ service depot\n+ capability list_bins" in done.stdout
    assert "Skipped TRACE /bins: it uses TRACE" in done.stdout
    assert done.stderr == ""
    assert not (Service.objects.exists() or ImportedOperation.objects.exists())


def test_with_no_source_the_service_is_asked(reach):
    with run_behind_http(GraphqlShop()) as shop:
        register("graphql", shop.config)
        done = reach.run("import", "--service", "erp", "--only", "query order", "--activate")
    assert f"erp (GraphQL) at {shop.config['base_url']}" in done.stdout
    assert states() == {"order": "active"}


def test_chosen_operations_become_drafts_and_importing_again_prints_the_difference(reach):
    reach.run("import", "api.json", "--service", "depot", "--only", "bins", "--only", "GET /z*")
    assert states() == {"list_bins": "draft", "list_zones": "draft"}

    changed = {"/bins": {"get": operation("list_bins", parameter("zone"))}}
    (reach.folder / "api.json").write_bytes(exact_json.dumps(openapi(changed)))
    output = reach.run("import", "api.json", "--service", "depot", "--activate").stdout
    assert "~ capability list_bins" in output and '{"zone":{"type":"string"}}' in output
    assert "Gone from the source, and kept here: list_zones" in output
    assert states() == {"list_bins": "active", "list_zones": "draft"}


def test_a_pattern_that_matches_nothing_is_refused(reach):
    assert "did you mean 'add_bin'" in reach.refuses("import", "api.json", "--service", "depot", "--only", "addbin")
    assert not Service.objects.exists()


def test_a_printed_credential_is_refused_until_its_blank_is_filled_in(reach):
    schemes = {"app": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/oauth/token"}}}}
    described = openapi(PATHS, servers=[{"url": f"{NOWHERE}/v1"}], components={"securitySchemes": schemes})
    (reach.folder / "api.json").write_bytes(exact_json.dumps(described))
    steps, entry, _ = reach.run("import", "api.json", "--service", "my-depot").stdout.split("\n\n")
    assert "fill in client_id, set MY_DEPOT_SECRET" in steps

    (reach.folder / "login.yaml").write_text(entry)
    assert "client_id" in reach.refuses("apply", "login.yaml", MY_DEPOT_SECRET="hush-hush")
    (reach.folder / "login.yaml").write_text(entry.replace("''", "gateway"))
    reach.run("apply", "login.yaml", MY_DEPOT_SECRET="hush-hush")
    assert Credential.objects.get().config == {"token_url": f"{NOWHERE}/oauth/token", "client_id": "gateway"}


def test_a_terminal_shows_progress(reach):
    screen, terminal = pty.openpty()
    command = [*REACH, "import", "api.json", "--service", "depot"]
    with subprocess.Popen(command, cwd=reach.folder, env=os.environ | {"TERM": "xterm"}, stderr=terminal) as running:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as output, suppress(OSError):
            while piece := output.read(4096):
                shown += piece
    assert running.returncode == 0
    assert b"4/4" in shown


def work_in_gitea(user):
    """Each operation, its parameters, and something that its result must hold."""
    repo = {"owner": user, "repo": "plans"}
    issue, file = repo | {"index": 1}, repo | {"filepath": "docs/路线 1.md"}
    content = base64.b64encode(b"Go north.").decode()
    return [
        ("getVersion", {}, "version"),
        ("userGetCurrent", {}, user),
        ("orgCreate", {"username": "acme"}, "acme"),
        ("createCurrentUserRepo", {"name": "plans", "auto_init": True, "default_branch": "main"}, f"{user}/plans"),
        ("repoEdit", repo | {"description": "net > 0"}, "net > 0"),
        ("repoGet", repo, "net > 0"),
        ("repoSearch", {"q": "plan", "limit": 5}, f"{user}/plans"),
        ("repoUpdateTopics", repo | {"topics": ["maps"]}, "null"),
        ("repoListTopics", repo, "maps"),
        ("repoCreateBranch", repo | {"new_branch_name": "next"}, "next"),
        ("repoCreateFile", file | {"content": content, "branch": "next"}, "docs/路线 1.md"),
        ("repoGetRawFile", file | {"ref": "next"}, "Go north."),
        ("issueCreateLabel", repo | {"name": "urgent", "color": "#ff0000"}, "urgent"),
        ("issueCreateMilestone", repo | {"title": "v1"}, "v1"),
        ("issueCreateIssue", repo | {"title": "Ship to 上海", "milestone": 1}, "v1"),
        ("issueAddLabel", issue | {"labels": [1]}, "urgent"),
        ("issueCreateComment", issue | {"body": "A && B"}, "A && B"),
        ("issueGetComments", issue, "A && B"),
        ("issueCreateIssueAttachment", issue | {"attachment": {"data": content, "filename": "a.txt"}}, '"size":9'),
        ("issueEditIssue", issue | {"state": "closed"}, '"state":"closed"'),
        ("issueListIssues", repo | {"state": "closed", "labels": "urgent"}, "Ship to 上海"),
        ("repoCreateRelease", repo | {"tag_name": "v1", "target_commitish": "main"}, '"tag_name":"v1"'),
        ("renderMarkdownRaw", {"body": "**hi**"}, "<strong>hi</strong>"),
    ]


def test_giteas_own_description_works_unedited(reach, gateway):
    with run_gitea() as gitea:
        work = work_in_gitea(gitea.user)
        chosen = [word for name in ["repoDelete", *(step[0] for step in work)] for word in ("--only", name)]
        url = gitea.api_url.replace("/api/v1", "/swagger.v1.json")
        printed = reach.run("import", url, "--service", "gitea", "--activate", *chosen).stdout
        (paging,) = (line for line in printed.splitlines() if line.startswith("Pages are followed by page number"))
        assert "issueListIssues" in paging
        (reach.folder / "login.yaml").write_text(printed.split("\n\n")[1])
        # Gitea takes a token without its prefix for no login at all, which only a guarded path shows.
        bare = {"name": "gitea-login", "service": "gitea", "type": "api_key", "config": {"name": "Authorization"}}
        cast.configure(credentials=[bare | {"secret": gitea.token}])
        assert "PROBLEM Service gitea refuses the login of gitea-login" in reach.run("doctor", check=False).stdout
        reach.run("apply", "login.yaml", GITEA_SECRET=gitea.token)
        assert "ok      Service gitea answers. It accepts the login." in reach.run("doctor", check=False).stdout
        cast.configure(agents=[{"name": "support"}], grants=[cast.grant(resource="gitea/*")])
        agent = Api(gateway.url, cast.agent_key("support"))

        for name, params, expected in work:
            reply = agent.call(name, params)
            assert reply["status"] == "success", (name, reply["error"])
            assert expected in exact_json.dumps_text(reply["result"]), name

        assert agent.call("repoDelete", {"owner": gitea.user, "repo": "plans"})["status"] == "awaiting_approval"
        assert gitea.get(f"/repos/{gitea.user}/plans/issues/1").json()["state"] == "closed"
