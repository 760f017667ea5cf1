with paid as (
    select
        order_id,
        {% for method in ['credit_card', 'coupon', 'bank_transfer', 'gift_card'] %}
        sum(case when method = '{{ method }}' then amount else 0 end) as by_{{ method }},
        {% endfor %}
        sum(amount) as amount
    from {{ ref('stg_payments') }}
    group by order_id
)

select * from {{ ref('stg_orders') }} left join paid using (order_id)
