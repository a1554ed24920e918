# The demo's workflows, with the tools and grants that only they need. The rest is in shop.yaml.
workflows:
  - name: follow_up_order
    description: An order's status together with where its parcel is now.
    tags: [order, logistics]
    input_schema:
      type: object
      required: [order_id]
      properties:
        order_id: {type: string, description: "The order number, such as A1001."}
    steps:
      - {id: order, capability: query_order, params: {order_id: "${input.order_id}"}}
      - id: parcel
        capability: track_parcel
        when: order.tracking_number != null
        params: {tracking_number: "${order.tracking_number}"}
    result: {status: "${order.status}", parcel: "${parcel}"}

  - name: settle_claim
    description: Pay a customer's claim for damaged goods and have them collected. A person approves the payout.
    tags: [claim, payment]
    input_schema:
      type: object
      required: [customer_id, order_id, amount]
      properties:
        customer_id: {type: string, description: "Such as C-17."}
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0, multipleOf: 0.01, description: In euros.}
    steps:
      - {id: customer, capability: query_customer, params: {customer_id: "${input.customer_id}"}}
      - {id: order, capability: query_order, params: {order_id: "${input.order_id}"}}
      - id: payout
        capability: pay_claim
        params: {customer_id: "${customer.customer_id}", order_id: "${order.order_id}", amount: "${input.amount}"}
        compensate: {capability: recall_payout, params: {payout_id: "${payout.payout_id}"}}
      - id: collection  # Fails for an order that has not been shipped, such as A1002.
        capability: book_collection
        needs: [payout]
        params: {order_id: "${order.order_id}"}
    result: {customer: "${customer.name}", payout_id: "${payout.payout_id}", collection: "${collection.day}"}

capabilities:
  - name: query_customer
    description: The name of one customer.
    tags: [shop, customer]
    input_schema: {type: object, required: [customer_id], properties: {customer_id: {type: string}}}
    endpoint_config: {service: shop, method: GET, path: "/customers/{customer_id}"}

  - name: pay_claim
    description: Pay out on a claim for damaged goods. Prefer settle_claim, which also has them collected.
    tags: [claim, payment]
    input_schema:
      type: object
      required: [customer_id, order_id, amount]
      properties:
        customer_id: {type: string}
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0, multipleOf: 0.01, description: In euros.}
    endpoint_config: {service: shop, method: POST, path: /payouts}
    sensitivity: financial
    permission_required: claims

  - name: recall_payout
    description: Take back the payout on a claim before the bank has sent it.
    tags: [claim, payment]
    input_schema: {type: object, required: [payout_id], properties: {payout_id: {type: string}}}
    endpoint_config: {service: shop, method: POST, path: "/payouts/{payout_id}/recall"}
    idempotent: true
    permission_required: claims

  - name: book_collection
    description: Book a courier to collect damaged goods from the customer.
    tags: [claim]
    input_schema: {type: object, required: [order_id], properties: {order_id: {type: string}}}
    endpoint_config: {service: shop, method: POST, path: /collections}
    permission_required: claims

grants:
  - {subject: support, action: execute, resource: "workflow/*"}
  - {subject: support, action: write, resource: "label:claims"}
