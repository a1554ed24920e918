import pytest

from tests.support.contract import Contract
from tests.support.http_service import HANG, RESET, Answer, run_http_service
from tests.support.programs import free_port
from tests.support.subjects import REPLY_CAP, SECRET, Case, Subject


def order(request):
    allowed = request.headers["Authorization"] == f"Bearer {SECRET}"
    return Answer(json={"status": "shipped"}) if allowed else Answer(status=401, json=request.headers["Authorization"])


def post(path, **fields):
    return Case({"method": "POST", "path": path}, **fields)


class TestContract(Contract):
    adapter = "http"

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        with run_http_service() as service:
            service.on("GET", "/orders/*", order)
            service.on("GET", "/echo", lambda request: Answer(json=request.query["value"][0]))
            service.on("POST", "/echo", lambda request: Answer(json=request.json()["value"]))
            service.on("POST", "/closed", Answer(status=422, json={"faults": ["period closed"]}))
            service.on("POST", "/slow", HANG)
            service.on("POST", "/dropped", RESET)
            service.on("POST", "/large", Answer(json="x" * REPLY_CAP))
            service.on("POST", "/leak/*", lambda it: Answer(status=int(it.path[-3:]), json=it.headers.values()))
            yield Subject(
                config={"base_url": service.url},
                credential={"type": "bearer", "secret": SECRET},
                received=lambda: len(service.requests),
                down={"base_url": f"http://127.0.0.1:{free_port()}"},
                success=Case({"path": "/orders/{id}"}, {"id": "A1"}, expect={"status": "shipped"}),
                bad_parameter=Case({"path": "/orders/{id}"}, {"id": ".."}),
                refusal=post("/closed", expect="period closed"),
                slow=post("/slow"),
                dropped=post("/dropped"),
                oversized=post("/large"),
                text=Case({"path": "/echo"}),
                numbers=post("/echo"),
                leaks=(post("/leak/200"), post("/leak/500")),
            )
