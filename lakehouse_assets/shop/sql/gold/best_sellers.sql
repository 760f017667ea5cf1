-- The three products of each category that have earned most.
SELECT
    category,
    product,
    sum(quantity) AS items,
    sum(amount) AS revenue,
    rank() OVER (PARTITION BY category ORDER BY sum(amount) DESC) AS place
FROM silver.sales
GROUP BY category, product
QUALIFY place <= 3
