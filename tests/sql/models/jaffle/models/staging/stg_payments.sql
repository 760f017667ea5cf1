{{ config(materialized='ephemeral') }}

select order_id, payment_method as method, amount / 100 as amount, amount as cents
from {{ source('shop', 'payments') }}
