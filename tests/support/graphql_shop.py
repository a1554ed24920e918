"""A GraphQL server on graphql-core, the port of the reference implementation."""

from graphql import GraphQLError, build_schema, graphql_sync

from tests.support.http_service import Answer
from tests.support.subjects import REPLY_CAP, SECRET

SCHEMA = """
scalar Money
enum Status { OPEN SHIPPED }
input Filter { status: Status, any: [Filter!] }
type Customer { name: String!, orders(first: Int): [Order!], manager: Customer }
type Order { id: ID!, status: Status!, customer: Customer, risk: Int, old: Int @deprecated, line(at: Int!): String }
type Edge { node: Order }
type Orders { edges: [Edge!]! }
type Note { id: Int, text: String }
union Found = Order | Note
type Refund { id: ID!, receipt: String! }
type Query {
  "Status of one order. Use when a customer asks."
  order(id: ID!): Order
  orders(filter: Filter, first: Int! = 10): Orders
  search(text: String!): [Found!]
  echo(value: String): String
  amount(value: Money): Money
  large: String
  leak: String
  leakInError: String
  fail(message: String!, code: String): String
}
type Mutation {
  refund(order: ID!, amount: Money!): Refund
  fail(message: String!, code: String): String
  close: String!
  slow: Int
  dropped: Int
}
"""


def fail(_info, message, code=None):
    raise GraphQLError(message, extensions={"code": code} if code else None)


class GraphqlShop:
    def __init__(self):
        self.schema = build_schema(SCHEMA)
        self.refunds = []

    def __call__(self, request):
        if request.method != "POST":
            return Answer(status=405)
        body = request.json()
        return Answer(json=graphql_sync(self.schema, body["query"], self, None, body["variables"]).formatted)

    def order(self, _info, id):
        risk = (lambda info: fail(info, "not yours to see")) if id == "risky" else 1
        return {"__typename": "Order", "id": id, "status": "SHIPPED", "customer": {"name": "Zoë"}, "risk": risk}

    def orders(self, info, first, filter=None):
        return {"edges": [{"node": self.order(info, f"{first} {filter}")}]}

    def search(self, info, text):
        return [self.order(info, text), {"__typename": "Note", "id": 1, "text": text}]

    def refund(self, _info, order, amount):
        self.refunds.append((order, amount))
        if order == "unmailed":
            raise ConnectionError("the mail server is down")
        return {"id": "R1", "receipt": None if order == "broken" else "paid"}

    def echo(self, _info, value):
        return value

    def leakInError(self, info):
        fail(info, SECRET)

    amount = echo
    fail = staticmethod(fail)
    close = None
    large = "x" * REPLY_CAP
    leak = SECRET
