-- Each query's rows are compared in any order. One that only Databricks runs is followed, after
-- "-- In Spark:", by the query that gave its answer.
SELECT id, from_json(raw, 'kind STRING, price DECIMAL(10, 2)') AS e FROM shop.events;
SELECT id, from_json(raw, 'user STRUCT<id: BIGINT, name: STRING>').user.name AS name FROM shop.events;
SELECT e.* FROM (SELECT from_json(raw, 'kind STRING, tags ARRAY<STRING>, at TIMESTAMP') AS e FROM shop.events);
SELECT id, from_json(raw, 'MAP<STRING, STRING>')['user'] AS u FROM shop.events;
SELECT id, from_json(raw, schema_of_json('{"kind":"a","items":[{"sku":"x","n":1}]}')) AS e FROM shop.events;
SELECT schema_of_json('{"b":[1,2.5],"a":{"c":null,"d e":true}}') AS s;
SELECT id, i.sku, i.n FROM shop.events LATERAL VIEW explode(from_json(raw, 'items ARRAY<STRUCT<sku: STRING, n: INT>>').items) AS i;
SELECT to_json(struct(id, customer, amount, day, tags, items, attributes)) AS j FROM shop.orders;
SELECT to_json(struct(*)) AS j FROM shop.events;
SELECT to_json(named_struct('id', id, 'who', customer), map('ignoreNullFields', 'false')) AS j FROM shop.orders;
SELECT id, get_json_object(raw, '$.user.name') AS a, get_json_object(raw, '$.price') AS b, get_json_object(raw, '$.items[*].sku') AS c FROM shop.events;
SELECT id, json_array_length(get_json_object(raw, '$.items')) AS n, json_object_keys(raw) AS k FROM shop.events;
SELECT id, kind, price FROM shop.events LATERAL VIEW json_tuple(raw, 'kind', 'price') j AS kind, price;
SELECT id, raw:kind, raw:user.name, raw:USER.Id FROM shop.events
-- In Spark:
SELECT id, get_json_object(raw, '$.kind') AS kind, get_json_object(raw, '$.user.name') AS name, get_json_object(raw, '$.user.id') AS Id FROM shop.events;
SELECT sum(raw:price::double) AS total, max(e.raw:user.id::int + 1) AS next FROM shop.events e
-- In Spark:
SELECT sum(get_json_object(raw, '$.price')::double) AS total, max(get_json_object(raw, '$.user.id')::int + 1) AS next FROM shop.events;
SELECT raw:items[0].sku AS a, raw:['zip code'] AS b, raw:`Zip Code` AS c, raw:['Kind'] AS d, raw:tags AS e FROM shop.events WHERE raw:kind = 'view'
-- In Spark:
SELECT get_json_object(raw, '$.items[0].sku') AS a, get_json_object(raw, '$.zip code') AS b, get_json_object(raw, '$.zip code') AS c, get_json_object(raw, '$.Kind') AS d, get_json_object(raw, '$.tags') AS e FROM shop.events WHERE id IN (2, 3);
SELECT id, from_json(raw:items[*].n, 'ARRAY<INT>') AS n FROM shop.events
-- In Spark:
SELECT id, from_json(raw, 'items ARRAY<STRUCT<n: INT>>').items.n AS n FROM shop.events;
SELECT raw:kind AS kind, count(*) AS n FROM shop.events GROUP BY raw:kind
-- In Spark:
SELECT get_json_object(raw, '$.kind') AS kind, count(*) AS n FROM shop.events GROUP BY 1;
SELECT id, amount::int AS a, id::string AS b, day::timestamp AS c FROM shop.orders;
SELECT id, flatten(array(sizes, array(id))) AS a FROM shop.orders;
SELECT customer, array_sort(array_distinct(flatten(collect_list(tags)))) AS tags FROM shop.orders GROUP BY customer;
SELECT id, transform(items, x -> x.n * x.price) AS a, transform(sizes, (x, i) -> x * i + id) AS b FROM shop.orders;
SELECT id, filter(items, x -> x.price > 1 AND x.n >= id) AS a FROM shop.orders;
SELECT id, exists(tags, t -> t = 'gift') AS a, forall(sizes, s -> s > id) AS b FROM shop.orders;
SELECT id FROM shop.orders WHERE exists(items, x -> exists(sizes, s -> s = x.n));
SELECT id, aggregate(sizes, id, (total, x) -> total + x * id) AS a FROM shop.orders;
SELECT id, aggregate(items, 0D, (total, x) -> total + x.n * x.price, total -> round(total / 2, 1)) AS a FROM shop.orders;
SELECT id, reduce(sizes, named_struct('s', 0, 'n', 0), (a, x) -> named_struct('s', a.s + x, 'n', a.n + 1), a -> try_divide(a.s, a.n)) AS mean FROM shop.orders;
SELECT id, aggregate(tags, CAST(array() AS ARRAY<STRING>), (seen, t) -> IF(array_contains(seen, t), seen, array_append(seen, t))) AS a FROM shop.orders;
SELECT id, zip_with(tags, items, (t, x) -> concat(t, ':', x.sku, id)) AS a FROM shop.orders;
SELECT id, array_sort(sizes) AS a, array_sort(items, (l, r) -> CASE WHEN l.price > r.price THEN -id WHEN l.price < r.price THEN id ELSE 0 END) AS b FROM shop.orders;
SELECT id, arrays_zip(tags, sizes) AS z FROM shop.orders;
SELECT id, array_union(tags, array('new')) AS a, array_intersect(tags, array('gift', NULL)) AS b, array_except(tags, array('rush')) AS c FROM shop.orders;
SELECT id, arrays_overlap(tags, array('gift')) AS a, array_position(tags, 'rush') AS b, array_remove(tags, 'gift') AS c FROM shop.orders;
SELECT id, array_append(sizes, id) AS a, array_prepend(tags, customer) AS b, array_compact(tags) AS c, array_insert(sizes, 2, 0) AS d FROM shop.orders;
SELECT id, slice(sizes, 1, 2) AS a, slice(sizes, -1, 1) AS b, array_repeat(customer, id) AS c, array_join(tags, '|', '?') AS d FROM shop.orders;
SELECT id, map_entries(attributes) AS a, map_contains_key(attributes, 'size') AS b, map_concat(attributes, map('id', string(id))) AS c FROM shop.orders;
SELECT id, map_from_arrays(items.sku, items.n) AS a, map_from_entries(transform(items, x -> struct(x.sku, x.price))) AS b FROM shop.orders;
SELECT id, map_filter(attributes, (k, v) -> v IS NOT NULL) AS a, transform_keys(attributes, (k, v) -> upper(k)) AS b, transform_values(attributes, (k, v) -> length(v) + id) AS c FROM shop.orders;
SELECT id, map_zip_with(attributes, map('size', 'L', 'fit', 'slim'), (k, ours, usual) -> coalesce(ours, usual)) AS a FROM shop.orders;
SELECT id, str_to_map(parse_url(url, 'QUERY'), '&', '=') AS q FROM shop.events;
SELECT id, posexplode(tags) AS (place, tag) FROM shop.orders;
SELECT id, explode_outer(sizes) AS size FROM shop.orders;
SELECT id, tag FROM shop.orders LATERAL VIEW OUTER explode(tags) t AS tag;
SELECT id, place, k, v FROM shop.orders LATERAL VIEW posexplode_outer(attributes) t AS place, k, v;
SELECT id, inline(items) FROM shop.orders;
SELECT o.id, i.sku FROM shop.orders o, LATERAL inline_outer(o.items) i;
SELECT id, stack(2, 'customer', customer, 'email', email) AS (field, value) FROM shop.orders;
SELECT explode(sequence(DATE '2026-01-30', DATE '2026-02-02')) AS day;
SELECT id, sequence(day, add_months(day, 2), INTERVAL 1 MONTH) AS a FROM shop.orders;
SELECT id, CAST(tags AS STRING) AS a, CAST(items AS STRING) AS b, CAST(attributes AS STRING) AS c FROM shop.orders;
SELECT id, hash(id, customer, amount, day) AS a, xxhash64(id, customer, amount, day) AS b, crc32(email) AS c FROM shop.orders;
SELECT id, sha2(concat_ws('||', id, customer), 512) AS a, base64(email) AS b, string(unbase64(base64(email))) AS c, hex(customer) AS d FROM shop.orders;
SELECT id, parse_url(url, 'HOST') AS a, parse_url(url, 'PATH') AS b, url_decode(parse_url(url, 'QUERY', 'q')) AS c FROM shop.events;
SELECT id, substring_index(email, '@', -1) AS a, substring_index(email, '.', 2) AS b, split(email, '[@.]', 2) AS c FROM shop.orders;
SELECT id, regexp_extract_all(email, '([a-z]+)[.]', 1) AS a, regexp_count(email, 'e') AS b, regexp_substr(email, '@[a-z]+') AS c FROM shop.orders;
SELECT id, format_number(amount, 1) AS a, format_string('%s owes %05d', customer, id) AS b, mask(email) AS c FROM shop.orders;
SELECT id, levenshtein(customer, 'Adam') AS a, locate('e', email, 4) AS b, concat(customer, chr(10), space(id)) AS c FROM shop.orders;
SELECT id, nullifzero(amount) AS a, zeroifnull(amount) AS b, equal_null(customer, email) AS c, decode(id, 1, 'one', 2, 'two', 'many') AS d FROM shop.orders;
SELECT id, try_add(id, 2147483645) AS a, try_multiply(amount, id) AS b, bround(amount, 1) AS c, width_bucket(amount, 0, 2000, 4) AS d FROM shop.orders;
SELECT id, CASE WHEN id < 9 THEN amount ELSE raise_error('too high') END AS a FROM shop.orders;
SELECT try_to_timestamp(t) AS a, try_to_timestamp(t, 'dd/MM/yyyy') AS b FROM VALUES ('2026-01-22 10:00:00'), ('22/01/2026'), ('31/02/2026'), (NULL) AS v(t);
SELECT id, unix_millis(at) AS a, unix_seconds(at) AS b, unix_date(date(at)) AS c, to_unix_timestamp(at) AS d FROM shop.events;
SELECT id, next_day(day, 'Mon') AS a, dayname(day) AS b, monthname(day) AS c, make_timestamp(year(day), month(day), id, 1, 2, 3.5) AS d FROM shop.orders;
SELECT id, convert_timezone('UTC', 'Europe/Oslo', at::timestamp_ntz) AS a, datepart('YEAR', at) AS b, to_char(at, 'yyyy-MM') AS c FROM shop.events;
SELECT * FROM (SELECT customer, year(day) AS y, amount FROM shop.orders) PIVOT (sum(amount) FOR y IN (2024, 2026));
SELECT * EXCEPT (items, attributes, tags, sizes) FROM shop.orders WHERE customer ILIKE ANY ('a%', 'z%');
SELECT id, customer FROM shop.orders QUALIFY row_number() OVER (PARTITION BY customer ORDER BY day DESC) = 1
-- In Spark:
SELECT id, customer FROM (SELECT *, row_number() OVER (PARTITION BY customer ORDER BY day DESC) AS r FROM shop.orders) WHERE r = 1;
SELECT customer, count_if(amount > 0) AS n, max_by(id, amount) AS top FROM shop.orders GROUP BY ALL;
SELECT customer, listagg(id, '/') WITHIN GROUP (ORDER BY day DESC) AS a, string_agg(DISTINCT customer) AS b FROM shop.orders GROUP BY ALL;
SELECT mode(customer) AS a, percentile_cont(0.25) WITHIN GROUP (ORDER BY amount) AS b, count(DISTINCT customer, id) AS c FROM shop.orders;
SELECT id, date_format(at, "yyyy-MM-dd'T'HH:mm:ss.SSSXXX") AS a, to_timestamp(get_json_object(raw, '$.at'), "yyyy-MM-dd'T'HH:mm:ssXXX") AS b FROM shop.events;
SELECT /*+ BROADCAST(o) */ e.id, o.customer FROM shop.events e JOIN shop.orders o USING (id);
SELECT current_catalog() AS c, current_schema() AS s, current_database() AS d, current_timezone() AS z;
SELECT count(*) AS n FROM spark_catalog.shop.orders;
