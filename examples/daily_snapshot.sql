-- A full snapshot for each day, built both ways from the same changes.

CREATE OR REPLACE TABLE accounts (id BIGINT, token STRING, score DOUBLE, balance BIGINT)
PARTITIONED BY (dt STRING);

INSERT INTO accounts PARTITION (dt = '0501')
SELECT n, md5(CAST(n AS STRING)), sin(n), n % 1000 FROM generate_series(1, 100000) g(n);

-- The day's changes: 1% of the balances, 100 closed accounts and 100 new ones.
CREATE TEMPORARY TABLE feed AS
SELECT n AS id, md5(CAST(n AS STRING)) AS token, sin(n) AS score, n % 777 AS balance, n % 1000 = 1 AND n < 100000 AS closed
FROM generate_series(1, 100100) g(n)
WHERE n % 100 = 0 OR n % 1000 = 1 OR n > 100000;

-- The usual way writes every row again.
INSERT OVERWRITE TABLE accounts PARTITION (dt = 'rebuilt')
SELECT coalesce(old.id, new.id), coalesce(old.token, new.token), coalesce(old.score, new.score), coalesce(new.balance, old.balance)
FROM (SELECT * FROM accounts WHERE dt = '0501') old FULL OUTER JOIN feed new ON old.id = new.id
WHERE new.closed IS NOT TRUE;

-- A clone shares yesterday's files, and the MERGE writes only what changed.
BEGIN;
ALTER TABLE accounts CLONE PARTITION (dt = '0501') TO (dt = 'cloned');
MERGE INTO accounts a USING feed f ON a.dt = 'cloned' AND a.id = f.id
WHEN MATCHED AND f.closed THEN DELETE
WHEN MATCHED THEN UPDATE SET balance = f.balance
WHEN NOT MATCHED THEN INSERT VALUES (f.id, f.token, f.score, f.balance, 'cloned');
COMMIT;

-- Both ways give the same rows.
SELECT dt, count(*) AS accounts, sum(id) AS ids, sum(balance) AS balance FROM accounts GROUP BY dt ORDER BY dt;

-- The bytes that each way wrote.
SELECT version, operation, rows, bytes FROM history('accounts') ORDER BY version;
