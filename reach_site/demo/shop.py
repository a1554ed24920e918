"""The systems behind the demo: an order service and a carrier over HTTP, and a stock database with an API."""

import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from reach_base import exact_json

Response = tuple[int, Any]
Routes = Callable[[str, list[str], Any], Response]

ORDERS = [
    ("A1001", "shipped", "C-17", "KETTLE-1", Decimal("49.90"), "SF100200300400"),
    ("A1002", "paid", "C-17", "LAMP-2", Decimal("129.00"), None),
    ("A1003", "delivered", "C-42", "DESK-9", Decimal("6400.00"), "SF100200300555"),
]
PARCELS = {
    "SF100200300400": {"status": "in transit", "location": "Rotterdam depot", "days_to_delivery": 2},
    "SF100200300555": {"status": "delivered", "location": "上海", "days_to_delivery": 0},
}
CUSTOMERS = {"C-17": "Harbour Café", "C-42": "Lantern Studio", "C-58": "Old Mill Bakery"}
STOCK = [("KETTLE-1", "Steel kettle", 42), ("LAMP-2", "Reading lamp", 3), ("DESK-9", "Oak desk", 0)]


@dataclass(frozen=True)
class System:
    url: str
    secret: str = ""


class Orders:
    def __init__(self) -> None:
        names = ("order_id", "status", "customer_id", "sku", "total", "tracking_number")
        self._orders: dict[str, dict[str, Any]] = {
            row[0]: {**dict(zip(names, row, strict=True)), "refunded": 0} for row in ORDERS
        }
        self._customers = dict(CUSTOMERS)
        self._refunds = 0
        self._payouts: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, method: str, path: list[str], body: Any) -> Response:
        match method, path, body:
            case "GET", ["orders", order_id], _ if order_id in self._orders:
                return 200, self._orders[order_id]
            case "POST", ["refunds"], {"order_id": str(order_id), "amount": amount} if order_id in self._orders:
                return self._refund(self._orders[order_id], amount)
            case "POST", ["payouts"], {"order_id": str(order_id)} if order_id in self._orders:
                return self._pay_claim(self._orders[order_id], body)
            case "POST", ["payouts", payout_id, "recall"], _ if payout_id in self._payouts:
                self._payouts[payout_id]["status"] = "recalled"
                return 200, self._payouts[payout_id]
            case "POST", ["collections"], {"order_id": str(order_id)} if order_id in self._orders:
                shipped = self._orders[order_id]["tracking_number"]
                return (201, {"day": "tomorrow"}) if shipped else (422, {"error": "nothing has been shipped yet"})
            case "GET", ["customers", customer_id], _ if name := self._customers.get(customer_id):
                return 200, {"customer_id": customer_id, "name": name}
            case "GET", ["health"], _:
                return 200, {"status": "ok"}
            case "GET", ["customers"], _:
                return 200, [{"customer_id": key, "name": name} for key, name in self._customers.copy().items()]
            case "DELETE", ["customers", customer_id], _ if self._customers.pop(customer_id, None):
                return 200, {"deleted": customer_id}
        missing = {"payouts": "payout", "customers": "customer"}.get(path[0], "order") if path[1:] else "order"
        return 404, {"error": f"no such {missing}"}

    def _pay_claim(self, order: dict[str, Any], claim: dict[str, Any]) -> Response:
        if claim["customer_id"] != order["customer_id"] or claim["amount"] > order["total"]:
            return 422, {"error": "not this customer's order, or more than it cost"}
        with self._lock:
            payout_id = f"P{len(self._payouts) + 1}"
            self._payouts[payout_id] = {"payout_id": payout_id, **claim, "status": "paid"}
            return 201, self._payouts[payout_id]

    def _refund(self, order: dict[str, Any], amount: Decimal) -> Response:
        with self._lock:
            if amount > (left := order["total"] - order["refunded"]):
                return 422, {"error": "more than is left to refund", "refundable": left}
            order["refunded"] += amount
            self._refunds += 1
            return 201, {"refund_id": f"R{self._refunds}", "order_id": order["order_id"], "amount": amount}


def _carrier(method: str, path: list[str], _body: Any) -> Response:
    match method, path:
        case "GET", ["parcels", number] if number in PARCELS:
            return 200, {"tracking_number": number, **PARCELS[number], "driver_phone": "+31 6 0000 0000"}
    return 404, {"error": "no such parcel"}


class StockApi:
    """A front for the stock database, with a switch that stages an outage."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._is_on = True

    def __call__(self, method: str, path: list[str], _body: Any) -> Response:
        match method, path:
            case "POST", ["switch", "on" | "off" as position]:
                self._is_on = position == "on"
                return 200, {"stock_api": position}
            case _ if not self._is_on:
                return 503, {"error": "down for maintenance"}
            case "GET", ["stock", sku]:
                with closing(sqlite3.connect(self._database)) as database:
                    database.row_factory = sqlite3.Row
                    return 200, [dict(row) for row in database.execute("SELECT * FROM stock WHERE sku = ?", [sku])]
        return 404, {"error": "no such page"}


@contextmanager
def running_shop(folder: Path) -> Iterator[dict[str, System]]:
    """The systems, by the names that the demo's manifest gives their services."""
    stock = folder / "stock.db"
    with closing(sqlite3.connect(stock)) as database, database:
        database.execute("CREATE TABLE stock (sku TEXT PRIMARY KEY, name TEXT, qty INTEGER CHECK (qty >= 0))")
        database.executemany("INSERT INTO stock VALUES (?, ?, ?)", STOCK)
    with (
        _serving(Orders(), "X-API-Key", "") as shop,
        _serving(_carrier, "Authorization", "Bearer ") as carrier,
        _serving(StockApi(stock)) as stock_api,
    ):
        yield {"shop": shop, "logistics": carrier, "stock-api": stock_api, "warehouse": System(f"sqlite:///{stock}")}


@contextmanager
def _serving(routes: Routes, key_header: str = "", key_prefix: str = "") -> Iterator[System]:
    secret = secrets.token_urlsafe(24)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            body = exact_json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or b"null")
            status, answer = 401, {"error": "wrong key"}
            if not key_header or self.headers[key_header] == key_prefix + secret:
                status, answer = routes(self.command, [unquote(part) for part in self.path.split("/")[1:]], body)
            data = exact_json.dumps(answer)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_DELETE = do_GET

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield System(f"http://127.0.0.1:{server.server_port}", secret)
        finally:
            server.shutdown()
