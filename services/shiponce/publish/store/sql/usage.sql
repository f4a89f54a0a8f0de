-- usage: the builds and stored bytes of the first `limit` accounts from `first` to `last`.

WITH accounts AS (
    (
        SELECT DISTINCT account FROM shiponce.usage WHERE account BETWEEN :first::text AND :last::text
        ORDER BY account LIMIT :limit::bigint
    )
    UNION
    (
        SELECT DISTINCT account FROM shiponce.sources WHERE account BETWEEN :first::text AND :last::text
        ORDER BY account LIMIT :limit::bigint
    )
    ORDER BY account LIMIT :limit::bigint
)

SELECT account, built.*, stored.*
FROM accounts,
LATERAL (
    SELECT coalesce(sum(builds), 0)::bigint AS builds, coalesce(sum(build_seconds), 0) AS build_seconds
    FROM shiponce.usage
    WHERE usage.account = accounts.account AND day BETWEEN :first_day::date AND :last_day::date
) AS built,
LATERAL (
    SELECT coalesce(sum(size), 0)::bigint AS stored_bytes FROM shiponce.sources WHERE sources.account = accounts.account
) AS stored
ORDER BY account
