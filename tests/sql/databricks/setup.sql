CREATE SCHEMA shop;
CREATE TABLE shop.events (id BIGINT, raw STRING, url STRING, at TIMESTAMP);
INSERT INTO shop.events VALUES
  (1, '{"user":{"id":7,"name":"Ada"},"kind":"buy","price":19.90,"tags":["a","b"],"items":[{"sku":"x","n":2},{"sku":"y","n":1}],"at":"2026-01-22T10:00:00Z"}',
   'https://shop.example/cart?utm_source=mail&q=red+hat#top', TIMESTAMP '2026-01-22 10:00:00'),
  (2, '{"user":{"id":8,"name":"Bé \\"B\\""},"kind":"view","price":null,"tags":[],"items":[{"sku":"z","n":5}],"zip code":"0150"}',
   'http://shop.example:8080/', TIMESTAMP '2026-01-31 23:59:59.123456'),
  (3, '{"kind":"view","price":3}', '/relative/path?q=1', TIMESTAMP '2024-02-29 00:00:00'),
  (4, 'not json', NULL, NULL),
  (5, NULL, 'https://ada@eu.shop.example/a/b', TIMESTAMP '1969-12-31 23:59:59.5');
CREATE TABLE shop.orders (
  id INT, customer STRING, email STRING, amount DECIMAL(10, 2), day DATE, tags ARRAY<STRING>, sizes ARRAY<INT>,
  items ARRAY<STRUCT<sku: STRING, n: INT, price: DECIMAL(8, 2)>>, attributes MAP<STRING, STRING>
);
INSERT INTO shop.orders VALUES
  (1, 'Ada', 'ada@one.example', 1234.50, DATE '2026-01-22', array('gift', 'rush', 'gift'), array(3, 1, 2),
   array(named_struct('sku', 'x', 'n', 2, 'price', 9.95), named_struct('sku', 'y', 'n', 1, 'price', 100.00)),
   map('colour', 'red', 'size', 'M')),
  (2, 'Ben', 'ben@mail.two.example', 0.00, DATE '2026-01-31', array('rush', NULL), array(5, NULL),
   array(named_struct('sku', 'z', 'n', 5, 'price', 0.50)), map('colour', NULL)),
  (3, 'Ada', 'none', -7.25, DATE '2024-02-29', array(), array(), array(), map()),
  (4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
