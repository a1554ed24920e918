"""The README's way from a manifest to a call, on a fresh installation."""

import json
import re

from tests.support.programs import free_port
from tests.support.samples import samples
from tests.support.terminal import terminal


def test_your_own_system_goes_as_written(tmp_path):
    ports = {"9000": str(free_port()), "8900": str(free_port())}
    _, manifest, commands = (
        re.sub("9000|8900", lambda port: ports[port[0]], text.replace("reach serve", "reach serve --port 8900"))
        for text in samples("../README.md", "sh", "yaml", "sh")
    )
    (tmp_path / "crm.yaml").write_text(manifest)

    with terminal(tmp_path) as run:
        printed = run(commands)

    assert "/admin/set-password/" in printed
    assert json.loads(printed.splitlines()[-1])["result"] == {"status": "shipped"}
