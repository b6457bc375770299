INSERT INTO outbox (kind, marker, payload, maybe_sent, github_id, installation, repository, issue, created_at, lease_until, tries, version)
VALUES ('COMMENT', 'a', '{"body": "A status"}', true, 1, 1, 'stand-in/Liger-Kernel', 101, 1, 0, 0, 1),
       ('COMMENT', 'b', '{"body": "A table"}', true, 2, 1, 'stand-in/Liger-Kernel', 101, 1, 0, 0, 1),
       ('COMMENT', 'c', '{"body": "A status"}', true, 3, 1, 'stand-in/Liger-Kernel', 102, 1, 0, 0, 1);

INSERT INTO outbox (kind, marker, payload, maybe_sent, installation, repository, issue, created_at, due_at, lease_until, tries, version)
VALUES ('PLOTS', 'd', '{"message": "Add plots", "files": {"geglu/a.png": "AA=="}}', false, 1, 'stand-in/Liger-Kernel', 101, 1, 1, 0, 0, 1);

INSERT INTO jobs (key, repository_url, author, workflow, request_json, base_branch, "commit", state, deadline, fence, status_id, status_at,
                  installation, repository, issue, created_at, due_at, lease_until, tries, version)
VALUES ('waiting', 'http://127.0.0.1', 'maintainer', 'tune', '{"kernel": "geglu", "gpu": "hopper"}', 'main', :commit, 'AWAITING_APPROVAL', :soon, 1, 1, :soon,
        1, 'stand-in/Liger-Kernel', 101, 1, 1, 0, 0, 1),
       ('running', 'http://127.0.0.1', 'maintainer', 'measure', '{"kernel": "geglu", "gpu": "auto"}', 'main', :commit, 'RUNNING', :soon, 1, 3, 1,
        1, 'stand-in/Liger-Kernel', 102, 1, 1, 0, 0, 1);

INSERT INTO stages (job_id, position, name, report) VALUES (1, 0, 'search', 'A table'), (2, 0, 'measure', NULL);

INSERT INTO attempts (stage_id, fence, token_digest, started_at, lease_until, runner, machine, ending)
VALUES (1, 1, 'one', 1, 1, 'a', '{"gpu": "Scripted GPU"}', 'FINISHED'), (2, 1, 'two', 1, :soon, 'b', NULL, NULL);

INSERT INTO checkpoints (stage_id, comment_id, choices, ignored)
VALUES (1, 2, '[{"variant": "v1", "digest": "0", "patch": {"files": {}}}]', '{}');

INSERT INTO deliveries (guid, digest, event, payload, created_at, due_at, lease_until, tries, version)
VALUES ('guid', 'digest', 'issue_comment', :payload, 1, 1, 0, 0, 1);
