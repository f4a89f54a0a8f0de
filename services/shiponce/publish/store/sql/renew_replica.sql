-- renew_replica: a replica tells the others that it is still running. take_over.sql reads these rows.
--
-- The replica works out its own `resume_time`, so replicas with different settings judge each other correctly.

INSERT INTO shiponce.replicas (name, operations, secret_key_id, renew_time, resume_time)
VALUES (:replica::text, :known_operations::text[], :secret_key_id::bytea, now(), now() + :resume_after::interval)
ON CONFLICT (name) DO UPDATE
SET renew_time = excluded.renew_time,
    resume_time = excluded.resume_time,
    -- A long gap since the last renewal means that this replica was cut off from the database, or frozen.
    reconnect_time = CASE
        WHEN replicas.renew_time < now() - :resume_after::interval / 2 THEN now()
        ELSE replicas.reconnect_time
    END
