"""Judges requests by the examples in a Postman collection."""

import json
import re
from decimal import Decimal
from urllib.parse import unquote, unquote_plus

from tests.support.described.openapi import IN_A_HEADER, IN_A_PATH, assert_spelled, listed, path_values, raw_fields
from tests.support.http_service import Answer


def requests_in(folder):
    for item in folder["item"]:
        yield from requests_in(item) if "item" in item else [item]


def template_of(request):
    return re.sub(r":(\w+)", r"{\1}", "/" + "/".join(request["url"]["path"]))


def names(entries):
    return [entry["key"] for entry in entries or ()]


class Postman:
    def __init__(self, data):
        self.document = json.loads(data)
        self.operations = {
            f"{item['request']['method']} {template_of(item['request'])} ({item['name']})": item
            for item in requests_in(self.document)
        }

    def shapes(self, key):
        request = self.operations[key]["request"]
        example = json.loads(request.get("body", {}).get("raw") or "{}")
        places = map(bool, (request["url"].get("variable"), request["url"].get("query"), request.get("body")))
        return {(request["method"], *places), *names(request.get("header")), *map(type, example.values())}

    def reduced(self, keys):
        return json.dumps(self.document | {"item": [self.operations[key] for key in keys]}).encode()

    def answer(self, request):
        return Answer(json={})

    def narrowed(self, key):
        request = self.operations[key]["request"]
        in_path = dict.fromkeys(names(request["url"].get("variable")), IN_A_PATH)
        return in_path | dict.fromkeys(names(request.get("header")), IN_A_HEADER)

    def can_carry(self, key, arguments):
        return True

    def check(self, key, arguments, request, base_path):
        example, left = self.operations[key]["request"], dict(arguments)
        assert request.method == example["method"]
        in_path = path_values(base_path + template_of(example), request.path)
        for name, raw in in_path.items():
            assert_spelled([unquote(raw)], [left.pop(name)])
        query = raw_fields(request.target.partition("?")[2])
        for name in left.keys() & names(example["url"].get("query")):
            assert_spelled(list(map(unquote_plus, query.pop(name, []))), listed(left.pop(name)))
        assert query == {}
        for name in left.keys() & names(example.get("header")):
            assert_spelled([request.headers[name]], [left.pop(name)])
        if not (raw := example.get("body", {}).get("raw")):
            assert (request.body, request.headers["Content-Type"], left) == (b"", None, {})
            return
        fields = {name.removeprefix("body_"): value for name, value in left.items()}
        assert request.headers["Content-Type"] == "application/json"
        assert json.loads(request.body, parse_float=Decimal) == fields
        assert fields.keys() <= json.loads(raw).keys()
