# The demo fills in each service's ADDRESS and each credential's secret when it starts.
teams:
  - {name: customer-care, description: Runs the shop and talks to the carrier., members: [owner]}

services:
  - name: shop
    description: Orders, refunds and customers.
    adapter: http
    config: {base_url: ADDRESS}
    team: customer-care
    health_check: {path: /health}
  - name: logistics
    description: The carrier's parcel tracking.
    adapter: http
    config: {base_url: ADDRESS}
    team: customer-care
    rate_limit: {capacity: 20, refill_per_sec: 5}
  - {name: stock-api, description: The API in front of the stock database., adapter: http, config: {base_url: ADDRESS}}
  - {name: warehouse, description: The stock database., adapter: sql, config: {url: ADDRESS}, health_check: {}}

credentials:
  - {name: shop-key, service: shop, type: api_key, config: {location: header, name: X-API-Key}}
  - {name: logistics-token, service: logistics, type: bearer, access: read}

capabilities:
  - name: query_order
    description: Status, total and tracking number of one order. Use when a customer asks about an order.
    tags: [shop, order]
    input_schema:
      type: object
      required: [order_id]
      properties:
        order_id: {type: string, description: "The order number, such as A1001."}
    endpoint_config: {service: shop, method: GET, path: "/orders/{order_id}"}
    examples: [Where is my order A1001?]
    triggers: [{pattern: '\b(?:where is|status of) (?:my )?order (?P<order_id>A[0-9]+)'}]
    summary_template: "Order {order_id} is {status}."

  - name: track_parcel
    description: Where a parcel is and when it will arrive. Needs the tracking number from query_order.
    tags: [logistics]
    input_schema:
      type: object
      required: [tracking_number]
      properties:
        tracking_number: {type: string}
    endpoint_config: {service: logistics, method: GET, path: "/parcels/{tracking_number}"}
    timeout_ms: 5000
    fallback: {value: {status: not available now}}  # For when the carrier is down.
    mask: [driver_phone]

  - name: refund_order
    description: Pay some or all of an order's money back. Cannot be undone.
    tags: [shop, payment]
    input_schema:
      type: object
      required: [order_id, amount]
      properties:
        order_id: {type: string, description: The order to refund.}
        amount: {type: number, exclusiveMinimum: 0, multipleOf: 0.01, description: In euros.}
    endpoint_config: {service: shop, method: POST, path: /refunds}
    sensitivity: financial  # So it waits for approval.

  - name: delete_customer  # A deletion waits for approval too.
    description: Erase a customer's record. Cannot be undone.
    tags: [shop, customer]
    input_schema:
      type: object
      required: [customer_id]
      properties:
        customer_id: {type: string, description: The customer to erase.}
    endpoint_config: {service: shop, method: DELETE, path: "/customers/{customer_id}"}
    quorum: 2

  - name: export_customers
    description: The whole list of customers.
    tags: [shop, customer]
    endpoint_config: {service: shop, method: GET, path: /customers}
    sensitivity: restricted
    purposes: [compliance_audit]

  - name: stock_level
    description: Units in stock for one SKU.
    tags: [stock]
    action: read
    input_schema:
      type: object
      required: [sku]
      properties:
        sku: {type: string, description: "Such as KETTLE-1."}
    endpoint_config:  # Best first: when the API fails, the same call goes to the database.
      - {service: stock-api, method: GET, path: "/stock/{sku}"}
      - {service: warehouse, statement: "SELECT sku, name, qty FROM stock WHERE sku = :sku"}

  - name: adjust_stock
    description: Add units to the stock of one SKU, or remove them with a negative number.
    tags: [stock]
    input_schema:
      type: object
      required: [sku, units]
      properties:
        sku: {type: string}
        units: {type: integer}
    endpoint_config: {service: warehouse, statement: "UPDATE stock SET qty = qty + :units WHERE sku = :sku"}

agents:
  - {name: support, type: assistant, description: Answers customers. May ask for refunds but not change stock.}
  - {name: stock-watcher, description: Has no key and only runs on a schedule.}

end_users:
  - {user_id: clerk-7, groups: [clerks]}
  - {user_id: supervisor-2, groups: [supervisors], level: 3}

grants:
  - {subject: support, action: read, resource: "*/*"}
  - {subject: support, action: write, resource: shop/refund_order}
  - {subject: support, action: write, resource: shop/delete_customer}
  - {subject: stock-watcher, action: read, resource: "*/stock_level"}
  - {subject: "group:supervisors", action: write, resource: shop/delete_customer}

rules:
  - name: refund-cap
    description: Large refunds go through the finance team.
    capability: refund_order
    when: params.amount > 5000
    effect: deny

schedules:
  - name: hourly_stock
    description: Pulls the stock of kettles every hour, and tells its followers when that has changed.
    cron: "0 * * * *"
    time_zone: Europe/Berlin
    agent: stock-watcher
    capability: stock_level
    params: {sku: KETTLE-1}
    only_changes: true
