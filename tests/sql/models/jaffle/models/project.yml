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
        data_tests: [unique, not_null]
  - name: orders
    data_tests:
      - unique:
          arguments: {column_name: "customer_id || '/' || status"}
          config: {severity: warn}
      - unique:
          arguments: {column_name: status}
          config: {enabled: false}
    columns:
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: "ref('stg_customers')", field: customer_id}
      - name: status
        data_tests:
          - accepted_values:
              arguments: {values: [placed, shipped, completed, returned]}
              config: {where: "order_date > '2018-03-01'", error_if: ">10"}
