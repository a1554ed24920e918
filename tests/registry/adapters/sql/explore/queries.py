"""Queries of the kind that analysts and models write, which use only what is open."""

_EVERYWHERE = """
SELECT * FROM orders ORDER BY id
select o.*, s.name from orders o left join staff s on s.id = o.staff_id order by o.id;
SELECT count(*), sum(total) FROM orders -- all of them
SELECT COUNT(DISTINCT staff_id) AS n, ROUND(AVG(total), 2) AS mean, MIN(placed) AS first FROM orders
SELECT dept, count(*) AS n FROM staff GROUP BY dept HAVING count(*) > 1 ORDER BY n DESC
SELECT s.id, s.name, sum(o.total) AS spent FROM staff s JOIN orders o ON o.staff_id = s.id GROUP BY s.id ORDER BY 3 DESC
SELECT s.id AS who, s.dept, count(o.id) AS n FROM staff s, orders o WHERE o.staff_id = s.id GROUP BY who ORDER BY s.name
SELECT o.*, count(*) AS n FROM orders o CROSS JOIN staff GROUP BY o.id ORDER BY 1
SELECT e.name, b.name AS boss FROM staff AS e LEFT OUTER JOIN staff AS b ON e.boss_id = b.id ORDER BY e.id
SELECT staff.name FROM staff WHERE NOT EXISTS (SELECT 1 FROM orders WHERE orders.staff_id = staff.id)
SELECT name, (SELECT max(total) FROM orders o WHERE o.staff_id = s.id) AS most FROM staff s ORDER BY id
SELECT name FROM staff WHERE id IN (SELECT staff_id FROM orders WHERE total > 100) AND id NOT IN (7, 8) ORDER BY 1
SELECT id FROM orders WHERE total NOT BETWEEN 20 AND 200 OR status IS NULL OR NOT status <> 'paid' ORDER BY id
SELECT id, status IS NOT NULL AS known, (total > 100) IS NOT TRUE AS small FROM orders ORDER BY id
SELECT id FROM orders WHERE status LIKE 'it''s 100!%' ESCAPE '!' OR status NOT LIKE 'p%' ORDER BY id DESC
SELECT CASE WHEN total >= 100 THEN 'big' WHEN total > 0 THEN 'small' ELSE 'none' END AS size FROM orders ORDER BY id
SELECT sum(CASE status WHEN 'paid' THEN total ELSE 0 END) AS paid, coalesce(nullif(1, 1), -2) - -3 AS n FROM orders
SELECT 7 / 2 AS a, 7 % 3 AS b, 1.10 * 3 AS c, 2 + 3 * (4 - 1) AS d, 9007199254740995 + 2 AS e, 1e3 AS f, .5 AS g
SELECT 12345678901234567.10 AS exact, CAST('12.50' AS DECIMAL(10, 2)) AS cast_, CAST(total AS CHAR(9)) AS c FROM orders
WITH paid AS (SELECT * FROM orders WHERE status = 'paid'), t(n) AS (SELECT count(*) FROM paid) SELECT n FROM t
WITH orders AS (SELECT id AS n FROM staff) SELECT a.n, b.n AS m FROM orders a JOIN orders b ON a.n = b.n + 1 ORDER BY 1
WITH RECURSIVE chain AS (SELECT id, name, 0 AS depth FROM staff WHERE boss_id IS NULL UNION ALL
  SELECT s.id, s.name, c.depth + 1 FROM staff s JOIN chain c ON s.boss_id = c.id) SELECT * FROM chain ORDER BY id
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) AS s FROM n
SELECT id, sum(total) OVER (PARTITION BY staff_id
  ORDER BY placed ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS t,
  lag(total, 1) OVER (ORDER BY id) AS before_, count(*) OVER () AS n FROM orders ORDER BY id
SELECT id, rank() OVER w AS r, avg(total) OVER (w ROWS 1 PRECEDING) AS m FROM orders WINDOW w AS (ORDER BY id)
  ORDER BY id
SELECT * FROM (SELECT name, ROW_NUMBER() OVER (PARTITION BY dept ORDER BY hired DESC) AS rn FROM staff) t
  WHERE rn = 1 ORDER BY name
SELECT id FROM staff UNION SELECT staff_id FROM orders WHERE staff_id > 0 ORDER BY id DESC LIMIT 3
SELECT name AS x FROM staff UNION ALL SELECT label FROM badges ORDER BY x LIMIT 4 OFFSET 1
SELECT id FROM staff EXCEPT SELECT staff_id FROM orders
SELECT id FROM staff UNION SELECT 9 INTERSECT SELECT staff_id FROM orders ORDER BY 1
SELECT DISTINCT dept FROM staff ORDER BY dept DESC
SELECT id, n FROM staff JOIN (SELECT staff_id AS id, count(*) AS n FROM orders GROUP BY staff_id) c USING (id)
  ORDER BY id
SELECT id, name FROM (SELECT id, name FROM staff) a NATURAL JOIN (SELECT staff_id AS id FROM orders) b ORDER BY id
SELECT s.name, o.id FROM staff s LEFT JOIN (orders o JOIN staff t ON t.id = o.staff_id) ON t.boss_id = s.id
  ORDER BY 1, 2
SELECT upper(name) AS u, length(name) AS n, substr(name, 2, 1) AS s, replace(trim(name), 'n', ' :m ') AS r FROM staff
SELECT name FROM staff WHERE name = '陈' OR name = '-- ; ? $1' OR hired >= '2021-01-01' ORDER BY id
SELECT * FROM current_staff WHERE name <> '2'
SELECT id FROM orders WHERE (staff_id, status) IN (SELECT id, 'paid' FROM staff) ORDER BY id LIMIT 0
SELECT a.id FROM ((SELECT id FROM staff) a JOIN staff b ON a.id = b.id) ORDER BY 1
SELECT date, text FROM (SELECT id AS date, status AS text FROM orders) t WHERE date > 10 ORDER BY date DESC
SELECT ntile(2) OVER (ORDER BY id) AS q, sum(id) OVER (ORDER BY id RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS s,
  max(id) OVER (ORDER BY id ROWS 1 PRECEDING) AS m, sum(id) OVER (ORDER BY id) AS u FROM staff ORDER BY id
SELECT name AS "Full name", abs(-id) + 1 FROM staff ORDER BY id
"""
_OWN = {
    "postgres": r"""
SELECT date_trunc('month', placed)::date AS month, count(*) FILTER (WHERE status = 'paid') FROM orders GROUP BY 1
  ORDER BY 1
SELECT to_char(placed, 'YYYY-MM "Q"Q FMDay HH24:MI') AS t, to_char(total, 'FM999,990.00') AS m FROM orders ORDER BY id
SELECT extract(year FROM hired), date_part('dow', hired), age(DATE '2026-01-01', hired), hired + 1 AS d FROM staff
  ORDER BY id
SELECT placed - INTERVAL '1 year 2 days' AS a, placed + INTERVAL '1.5' day AS b, placed + 2 * '1 hour'::interval AS c,
  placed AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo' AS d, INTERVAL '1-2' YEAR TO MONTH AS e FROM orders ORDER BY id
SELECT count(*) FROM orders WHERE placed < now() - interval '30 days' + make_interval(years => 99)
  AND placed < CURRENT_DATE + 9999
SELECT dept, count(*) FROM staff GROUP BY dept ORDER BY count DESC, dept NULLS FIRST
SELECT count, max FROM (SELECT count(*), max(total)::text FROM orders) t
SELECT string_agg(DISTINCT status, ', ' ORDER BY status DESC), array_agg(id ORDER BY total NULLS FIRST) FROM orders
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY total) AS median, mode() WITHIN GROUP (ORDER BY status) FROM orders
SELECT DISTINCT ON (staff_id) staff_id, total FROM orders ORDER BY staff_id, total DESC NULLS LAST
SELECT status, staff_id, grouping(status) AS g, sum(total) FROM orders GROUP BY ROLLUP (status, staff_id)
  ORDER BY 1, 2, 3, 4
SELECT status, count(*) FROM orders GROUP BY GROUPING SETS ((status), ()) ORDER BY 1, 2
SELECT s.name, x.total FROM staff s LEFT JOIN LATERAL (SELECT total FROM orders o WHERE o.staff_id = s.id
  ORDER BY total DESC LIMIT 1) x ON true ORDER BY s.id
SELECT d::date, count(o.id) FROM generate_series(date '2026-01-01', date '2026-03-01', interval '1 month') d
  LEFT JOIN orders o ON date_trunc('month', o.placed) = d GROUP BY d ORDER BY d
SELECT * FROM generate_series(1, 3)
SELECT g.n, g.at FROM generate_series(5, 6) WITH ORDINALITY AS g(n, at)
SELECT * FROM unnest(ARRAY['a', 'b']) WITH ORDINALITY AS u(letter, at), unnest(ARRAY[1]) v ORDER BY at
SELECT tag, count(*) FROM orders, jsonb_array_elements_text(details -> 'tags') AS tag GROUP BY tag ORDER BY tag
SELECT e.key, e.value FROM orders o CROSS JOIN LATERAL jsonb_each(o.details) e WHERE o.id = 11 ORDER BY 1
SELECT details->>'n' AS n, details #>> '{tags,0}' AS t, details->'tags'->>-1 AS l, (details->>'n')::int + 1 AS m
  FROM orders
  WHERE details @> '{"n": 2}' OR details ? 'x' OR lower(details->>'n') = '1' ORDER BY id
SELECT v.n, v.word FROM (VALUES (1, 'one'), (2, 'two')) AS v(n, word) JOIN staff ON staff.id = v.n ORDER BY 1
WITH v(n) AS (VALUES (1), (2)), w AS MATERIALIZED (SELECT n FROM v) SELECT sum(n) FROM w
SELECT name FROM staff WHERE name ILIKE 'a%' OR name ~* '^b' OR name !~ '[a-z]' OR id = ANY (ARRAY[4])
  ORDER BY name COLLATE "C"
SELECT id FROM orders WHERE total >= ALL (SELECT total FROM orders
  WHERE total IS NOT NULL) OR status IS NOT DISTINCT FROM NULL
SELECT name || ' (' || coalesce(dept, '-') || ')', 2 ^ 10 AS p, 1::float / 3 AS f, 1.0::real AS r FROM public.staff
  ORDER BY id
SELECT substring(name FROM 2 FOR 1), position('n' IN name), trim(LEADING 'A' FROM name), left(name, 1),
  substring(name, '[a-z]') AS s, split_part(name, 'n', 1), trim(name, 'e') FROM staff ORDER BY id
SELECT E'a\tb\\\'c\x41\u00e9\101' AS e, 'a\b' AS plain, $$it's$$ AS d, (ARRAY[1, 2, 3])[2:3] AS s, ARRAY(SELECT 1) AS a
(SELECT id FROM staff ORDER BY id LIMIT 1) UNION ALL (SELECT id FROM orders ORDER BY id DESC LIMIT 1) ORDER BY id
(SELECT id FROM staff) ORDER BY id DESC
SELECT s.id, o.id AS o FROM staff s FULL JOIN orders o ON o.staff_id = s.id
  ORDER BY 1, 2 OFFSET 1 FETCH FIRST 9 ROWS ONLY
SELECT dept FROM staff ORDER BY dept DESC NULLS LAST FETCH FIRST 1 ROW WITH TIES
SELECT "staff"."name", Public.Staff.ID FROM public."staff" ORDER BY 2 LIMIT ALL
SELECT extract(epoch FROM placed) AS e, extract(dow FROM placed) AS d, extract('isodow' FROM placed) AS i,
  extract(week FROM placed) AS w, extract(second FROM placed) AS s, extract(doy FROM placed) AS y FROM orders
SELECT name, count(*) FROM staff WHERE id <> ALL (ARRAY[1]) AND name NOT SIMILAR TO 'B%' GROUP BY (id) ORDER BY 1
SELECT a, b FROM staff AS s(a, b) ORDER BY a
SELECT s.id, s.name, s.dept, count(*) FROM staff s GROUP BY s.id, ROLLUP (s.name) ORDER BY 1, 2
SELECT id, name AS who, dept, hired FROM staff GROUP BY id, GROUPING SETS ((who, 3), (who), ()) ORDER BY 1, 2, 3
SELECT id, N'a ' = 'a' AS padded FROM orders WHERE to_tsvector(status || ' up') @@ to_tsquery('paid') ORDER BY id
SELECT json_agg(json_build_object('n', name) ORDER BY id), timestamp with time zone '2026-01-01 00:00+02' AS t
  FROM staff
""",
    "mysql": r"""
SELECT DATE_FORMAT(placed, '%Y-%m %W %H:%i') AS month, COUNT(*) AS n FROM orders GROUP BY month HAVING n > 0
  ORDER BY month
SELECT YEAR(hired), EXTRACT(YEAR_MONTH FROM hired) AS ym, TIMESTAMPDIFF(DAY, hired, '2026-01-01') AS d FROM staff
  ORDER BY id
SELECT DATE_ADD(placed, INTERVAL 1 MONTH) AS a, placed - INTERVAL id + 1 DAY AS b, DATEDIFF(placed,
  DATE '2026-01-01') AS c,
  placed + INTERVAL '1:30' HOUR_MINUTE AS d, DATE(placed) AS e, TIMESTAMP '2026-01-01 10:00:00' AS f FROM orders
  ORDER BY id
SELECT count(*) AS n FROM orders WHERE placed < DATE_SUB(CURDATE(), INTERVAL -99 YEAR)
  AND placed < NOW() + INTERVAL 99 YEAR
SELECT GROUP_CONCAT(DISTINCT status ORDER BY status DESC SEPARATOR '\\') AS a, GROUP_CONCAT(id, status ORDER BY id) AS b
  FROM orders
SELECT IF(total > 100, "big", 'small') AS size, IFNULL(status, '-') AS s, total DIV 7 AS d, id MOD 2 AS m FROM orders
  ORDER BY id
SELECT status, SUM(total) AS t FROM orders WHERE status IS NOT NULL GROUP BY status WITH ROLLUP
SELECT `name`, S.ID FROM `staff` S WHERE name REGEXP '^[A-B]' OR dept <=> NULL XOR 0 ORDER BY 2 LIMIT 1, 2
SELECT CAST(total AS SIGNED) AS a, CONVERT(id, CHAR) AS b, CAST(placed AS DATE) AS c, 5 ^ 1 AS x FROM orders ORDER BY id
SELECT JSON_EXTRACT(details, '$.tags[0]') AS t, JSON_LENGTH(details, '$.tags') AS n FROM orders ORDER BY id
SELECT 'a''b\\c\n\%' AS s, 'word', CONCAT(name, ' ', id) AS c, SUBSTRING(name, -1) AS l, TRIM(BOTH 'A' FROM name) AS t
  FROM staff
SELECT name FROM staff WHERE BINARY name = 'ann' OR name LIKE 'b\_%' OR name COLLATE utf8mb4_bin = 'Dee'
(SELECT id FROM staff ORDER BY id LIMIT 1) UNION ALL (SELECT id FROM orders ORDER BY id DESC LIMIT 1) ORDER BY id
SELECT name FROM staff JOIN badges ORDER BY name
SELECT 0x31 + 0 AS n, id & 0xA AS flags, 0x41 AS a, X'41' AS b FROM staff ORDER BY id
(SELECT id FROM staff ORDER BY id LIMIT 2) ORDER BY id DESC
SELECT count(DISTINCT staff_id, status) AS n FROM orders WHERE total > ANY (SELECT id FROM staff)
""",
    "sqlite": r"""
SELECT strftime('%Y-%m', placed) AS month, count(*) AS n FROM orders GROUP BY month HAVING n > 0
  ORDER BY month NULLS LAST
SELECT date(hired, 'start of month', '+1 day') AS d, julianday('2026-01-01') - julianday(hired) AS age FROM staff
  ORDER BY id
SELECT CAST('12' AS NUMERIC) AS n, CAST(hired AS DATE) AS d, CAST(id AS REAL) / 2 AS r, 1 || 2 * 3 AS p FROM staff
  ORDER BY id
SELECT group_concat(DISTINCT status) AS a, group_concat(id, '|') AS b, total(total) FILTER (WHERE id > 10) AS t
  FROM orders
SELECT iif(total > 100, 'big', 'small') AS size, printf('%.1f', total) AS t, max(id, 12) AS m FROM orders
  WHERE size <> 'x'
SELECT j.value, count(*) AS n FROM orders, json_each(orders.details, '$.tags') AS j GROUP BY j.value ORDER BY 1
SELECT value FROM json_each('[1, 2]')
SELECT details ->> '$.n' AS n, details -> 'tags' ->> 0 AS t, json_extract(details, '$.tags[#-1]') AS l FROM orders
  ORDER BY id
SELECT [name], "Dept", `id` FROM main.STAFF WHERE name GLOB '[A-B]*' OR dept IS 'ops' OR id IN ()
  ORDER BY name COLLATE NOCASE
SELECT * FROM (SELECT count(*) AS a FROM staff), (SELECT count(*) AS b FROM orders)
WITH n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT i FROM n LIMIT -1 OFFSET 1
SELECT column1 FROM (VALUES (1), (2))
SELECT "count(*)" AS n, 'a\b' AS s, x'00ff' AS b FROM (SELECT count(*) FROM staff)
""",
}


def ordinary_queries(kind):
    """A query goes on over the lines that are indented."""
    return [line for line in (_EVERYWHERE + _OWN[kind]).replace("\n  ", " ").splitlines() if line]
