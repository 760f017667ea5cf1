with bought as (
    select
        customer_id,
        min(order_date) as first_order,
        max(order_date) as last_order,
        count(*) as orders,
        sum(amount) filter (where status not like 'return%') as spent
    from {{ ref('orders') }}
    group by 1
)

select customers.*, first_order, last_order, coalesce(orders, 0) as orders, spent
from {{ ref('stg_customers') }} as customers
left join bought on bought.customer_id = customers.customer_id
