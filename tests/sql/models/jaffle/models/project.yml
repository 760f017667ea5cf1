sources:
  - name: shop
    schema: raw
    tables:
      - name: orders
        identifier: raw_orders
      - name: payments
        identifier: raw_payments
        config:
          meta:
            external_location: ../landing/raw_payments*.csv
      - name: unused

models:
  - name: customers
    description: What each customer has bought.
    columns:
      - name: customer_id
        description: The shop's own number.
        data_tests: [unique]
