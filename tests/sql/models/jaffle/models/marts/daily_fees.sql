{{ config(materialized='incremental', unique_key=['order_date', 'is_card']) }}

select order_date, is_card, sum(cents) as cents, sum(cents * fee) as fees
from {{ ref('stg_payments') }}
join {{ ref('stg_orders') }} using (order_id)
join {{ ref('payment_methods') }} using (method)
{% if is_incremental() %}
where order_date >= (select max(order_date) from {{ this }})
{% endif %}
group by all
