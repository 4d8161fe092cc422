-- A feature table: load it, add a column, backfill it, update from a second table, and query.

CREATE OR REPLACE TABLE users AS
SELECT n AS id,
       md5(CAST(n AS STRING)) AS token,
       CAST(1 + random() * 200 AS INT) AS visits,
       round(random() * 900, 2) AS spend,
       'unknown' AS tier
FROM generate_series(1, 200000) g(n);

-- No data file is touched.
ALTER TABLE users ADD COLUMN spend_per_visit DOUBLE;

-- Writes one column. The base file stays as it is.
UPDATE users SET spend_per_visit = spend / visits;

CREATE OR REPLACE TABLE labels AS
SELECT n AS id, CASE WHEN n % 300 = 0 THEN 'gold' ELSE 'silver' END AS tier
FROM generate_series(100, 200000, 100) g(n);

-- Writes 2,000 cells.
UPDATE users u SET tier = l.tier FROM labels l WHERE u.id = l.id;

SELECT tier, count(*) AS users, round(avg(spend_per_visit), 2) AS spend_per_visit
FROM users GROUP BY tier ORDER BY users;

-- The bytes that each step wrote.
SELECT version, operation, columns, rows, bytes FROM history('users');
