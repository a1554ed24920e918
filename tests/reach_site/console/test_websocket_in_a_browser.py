from tests.support.http_service import Answer
from tests.support.samples import samples


def test_the_manuals_script_logs_in_with_a_token_and_gets_an_update(page, gateway, support, shop):
    _, script, _ = samples("websocket.md", "python", "js", "jsonl")
    shop.on("GET", "/orders/A1001", Answer(json={"status": "shipped"}))
    token = support.post("/v1/tokens", {"user_id": "u-7"})["token"]
    page.goto(f"{gateway.url}/healthz")

    shown = page.evaluate(
        f"([url, token]) => new Promise((show, fail) => {{ setTimeout(fail, 30000); {script} }})",
        [gateway.url.replace("http", "ws") + "/v1/ws", token],
    )

    assert shown == {"status": "shipped"}
