sources:
  - name: shop
    schema: raw
    tables:
      - name: orders
        identifier: raw_orders
      - name: payments
        identifier: raw_payments
      - name: unused

models:
  - name: customers
    description: What each customer has bought.
    columns:
      - name: customer_id
        description: The shop's own number.
        data_tests: [unique]
