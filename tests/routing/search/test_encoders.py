"""Search with the real default model, which a hub on loopback hands to the server."""

import hashlib
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from django.test import override_settings

from routing.search.models import ToolVector
from routing.search.ranking import scores
from routing.search.ranking.encoders import EncoderFailed, LocalEncoder, download, downloaded, load_encoder
from routing.search.ranking.index import FIRST_RETRY_SECONDS, Indexer
from tests.support import cast
from tests.support.api import Api
from tests.support.finding import catalogue, found, names, tool
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import wait_until

MODEL = "Xenova/all-MiniLM-L6-v2"
# Neither shares a word with its tool.
BY_MEANING = {"will it rain in Oslo tomorrow": "get_forecast", "how many yen for ten dollars": "convert_currency"}


@pytest.fixture(scope="module")
def model():
    from huggingface_hub.constants import HF_HUB_CACHE

    try:
        return downloaded(MODEL, Path(HF_HUB_CACHE)) or download(MODEL, Path(HF_HUB_CACHE))
    except Exception as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {type(error).__name__}")


@pytest.fixture
def indexer(shop):
    cast.configure(capabilities=catalogue())
    with patch.object(scores, "indexer", Indexer()) as own:
        yield own


def test_the_model_is_fetched_without_delaying_the_start_and_only_once(installation, model):
    released = threading.Event()

    def serve(request):
        released.wait(60)
        content = (model / request.path.split("/", 5)[5]).read_bytes()
        headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": "a" * 40}
        return Answer(body=content, headers=headers)

    def first(text):
        return [each["name"] for each in api.get("/v1/tools", q=text)["tools"]][:1]

    manifest = cast.shop_manifest("http://127.0.0.1:9")
    installation.apply(manifest | {"capabilities": catalogue()})
    api = Api(installation.url, installation.key("support"))
    with run_http_service() as hub:
        hub.on("*", f"/{MODEL}/resolve/*", serve)
        installation.variables |= {"REACH_ENCODER": "", "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
        installation.start()
        assert (api.get("/readyz")["search"], first("weather"), first("rain")) == ("indexing", ["get_forecast"], [])
        assert "Search is lexical, because the model" in installation.run("doctor", check=False).stdout
        released.set()
        wait_until(lambda: api.get("/readyz")["search"] == "hybrid", what="the vectors")
        assert {text: first(text)[0] for text in BY_MEANING} == BY_MEANING

        installation.kill()
        asked = len(hub.requests)
        installation.start()
        wait_until(lambda: api.get("/readyz")["search"] == "hybrid", what="the vectors")
        assert (first("will it rain"), len(hub.requests)) == (["get_forecast"], asked)
    assert "Traceback" not in installation.logs()


def test_only_a_changed_tool_is_encoded_again_and_its_words_find_it_meanwhile(indexer, model):
    with override_settings(REACH_ENCODER=str(model)):
        indexer.step()
        before = dict(ToolVector.objects.values_list("capability__name", "source"))
        cast.configure(capabilities=[tool("list_invoices", "Book a meeting room."), tool("reset_login", "A password.")])
        assert indexer.mode(None) == "indexing"
        assert [names(found(text))[0] for text in ("meeting room", "forgot my password")] == [
            "list_invoices",
            "reset_login",
        ]
        indexer.step()
        after = dict(ToolVector.objects.values_list("capability__name", "source"))
        assert {name for name in after if after[name] != before.get(name)} == {"list_invoices", "reset_login"}
        assert names(found("reserve a space for our conference"))[0] == "list_invoices"

        with patch.object(LocalEncoder, "encode", autospec=True, side_effect=LocalEncoder.encode) as encode:
            Indexer().step()
        assert "meeting room." not in str(encode.call_args_list)


def test_a_model_routes_by_meaning_drops_what_is_irrelevant_and_keeps_to_grants(indexer, model):
    with override_settings(REACH_ENCODER=str(model)):
        indexer.step()
    weather = found("is it going to be cold in Oslo? check the weather")
    assert (weather.choice.name, weather.strategy) == ("get_forecast", "hybrid")
    assert "refund_order" not in names(weather)
    assert found("write me a poem about cats").verdict == "no_fit"
    cast.configure(grants=[cast.grant(resource="shop/get_forecast", effect="deny")])
    assert "get_forecast" not in names(found("what is the weather like in Oslo"))
    assert names(found("weather", "stranger")) == []


def test_an_endpoint_serves_whatever_its_scale_and_words_serve_while_it_is_down(indexer, model):
    local = LocalEncoder(model)

    def embed(request):
        if max(map(len, request.json()["input"])) > 512:
            return Answer(status=413)
        # As with some models, every two texts get a cosine above 0.8.
        rows = [[2.5, *row] for row in local.encode(request.json()["input"]).tolist()]
        return Answer(json={"data": [{"index": index, "embedding": row} for index, row in enumerate(rows)][::-1]})

    with run_http_service() as service:
        service.on("POST", "/v1/embeddings", embed)
        with override_settings(REACH_ENCODER="big", REACH_ENCODER_URL=f"{service.url}/v1", REACH_ENCODER_KEY="sk-e"):
            indexer.step()
            assert {text: names(found(text))[0] for text in BY_MEANING} == BY_MEANING
            assert found("write me a poem about cats").verdict == "no_fit"
            assert found("天气" * 600).strategy == "hybrid"
            assert service.requests[-1].headers["Authorization"] == "Bearer sk-e"

            service.on("POST", "*", Answer(status=500))
            asked = len(service.requests)
            assert [(each.strategy, names(each)) for each in map(found, ["weather"] * 2)] == [
                ("lexical", ["get_forecast"])
            ] * 2
            assert (indexer.mode(None), len(service.requests)) == ("lexical", asked + 1)

            service.on("POST", "*", embed)
            indexer._retry_at = 0
            indexer.step()
            assert found("weather").strategy == "hybrid"


@contextmanager
def endpoint(model, refusal):
    """An embeddings endpoint. `refusal` gives the status with which it refuses some texts, if it does."""
    local = LocalEncoder(model)

    def embed(request):
        texts = request.json()["input"]
        if status := refusal(texts):
            return Answer(status=status, json={"error": {"code": "InvalidParameter"}})
        return Answer(json={"data": [{"embedding": row} for row in local.encode(texts).tolist()]})

    with run_http_service() as service:
        service.on("POST", "/v1/embeddings", embed)
        with override_settings(REACH_ENCODER="small", REACH_ENCODER_URL=f"{service.url}/v1"):
            yield service


@pytest.mark.parametrize(("most", "status"), [(10, 400), (4, 413), (1, 422)])
def test_an_endpoint_that_takes_few_texts_at_once_gets_smaller_batches(indexer, model, most, status):
    cast.configure(capabilities=[tool(f"report_{number}", f"Sales in region {number}.") for number in range(30)])
    with endpoint(model, lambda texts: len(texts) > most and status) as service:
        while indexer.step():
            pass
        assert (indexer.problem, ToolVector.objects.count()) == ("", 38)
        assert {text: names(found(text))[0] for text in BY_MEANING} == BY_MEANING
    # The size is found once, and not again for each batch.
    assert sum(len(request.json()["input"]) > most for request in service.requests) <= 3


def test_a_text_that_an_endpoint_refuses_does_not_shrink_later_batches(model):
    with endpoint(model, lambda texts: any(text == "bad" or len(text) > 512 for text in texts) and 400) as service:
        encoder = load_encoder(may_download=False)
        with pytest.raises(EncoderFailed, match="HTTP 400"):
            encoder.encode(["good"] * 20 + ["bad"])
        assert len(encoder.encode(["good"] * 20 + ["long " * 200])) == 21
        assert len(service.requests[-1].json()["input"]) == 21


@pytest.mark.parametrize(
    ("files", "cause"), [((), "must hold tokenizer.json"), (("tokenizer.json", "model.onnx"), ":")]
)
def test_a_folder_without_a_usable_model_leaves_search_lexical_and_says_why(indexer, tmp_path, files, cause):
    for name in files:
        (tmp_path / name).write_text("not a model")
    with override_settings(REACH_ENCODER=str(tmp_path)):
        indexer.step()
        assert (indexer.mode(None), names(found("weather"))) == ("lexical", ["get_forecast"])
    assert cause in indexer.problem


def test_requests_that_fail_together_do_not_lengthen_the_wait():
    indexer = Indexer()
    for _ in range(20):
        indexer.give_up(EncoderFailed("it did not answer"))
    assert indexer._retry_at <= time.monotonic() + FIRST_RETRY_SECONDS


def test_a_server_that_is_stopping_starts_no_further_encoding(indexer, model):
    stopping = threading.Event()
    stopping.set()
    with override_settings(REACH_ENCODER=str(model)):
        assert indexer.step(stopping) and not ToolVector.objects.exists()
