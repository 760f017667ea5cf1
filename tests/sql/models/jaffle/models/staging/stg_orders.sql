{{ config(alias='orders') }}

with source as (select * from {{ source('shop', 'orders') }})

select id as order_id, user_id as customer_id, order_date, status from source
