INSERT INTO outbox (kind, marker, payload, maybe_sent, github_id, installation, repository, issue, created_at, lease_until, tries, version)
VALUES ('COMMENT', 'a', '{"body": "A status"}', true, 1, 1, 'stand-in/Liger-Kernel', 101, 1, 0, 0, 1),
       ('COMMENT', 'b', '{"body": "A table"}', true, 2, 1, 'stand-in/Liger-Kernel', 101, 1, 0, 0, 1),
       ('COMMENT', 'c', '{"body": "A status"}', true, 3, 1, 'stand-in/Liger-Kernel', 102, 1, 0, 0, 1);

INSERT INTO jobs (key, repository_url, author, workflow, request_json, base_branch, default_branch, "commit", state, deadline, fence, slot,
                  status_id, status_at, entered_at, installation, repository, issue, created_at, due_at, lease_until, tries, version)
VALUES ('waiting', 'http://127.0.0.1', 'maintainer', 'tune', '{"kernel": "geglu", "gpu": "hopper"}', 'main', 'main', :commit, 'AWAITING_APPROVAL', :soon, 1, NULL,
        1, :soon, :soon, 1, 'stand-in/Liger-Kernel', 101, 1, 1, 0, 0, 1),
       ('running', 'http://127.0.0.1', 'maintainer', 'measure', '{"kernel": "geglu", "gpu": "auto"}', 'main', 'main', :commit, 'RUNNING', :soon, 1, 'cpu-0',
        3, 1, 1, 1, 'stand-in/Liger-Kernel', 102, 1, 1, 0, 0, 1);

INSERT INTO stages (job_id, position, name, report) VALUES (1, 0, 'search', 'A table'), (2, 0, 'measure', NULL);

INSERT INTO attempts (stage_id, fence, name, ticket_digest, closed, excused, started_at, lease_until, machine, ending, death)
VALUES (1, 1, 'waiting-1', 'one', true, false, 1, 1, '{"gpu": "Scripted GPU"}', 'FINISHED', NULL),
       (2, 1, 'running-1', 'two', false, true, 1, :soon, NULL, NULL, 'the bot was stopped');

INSERT INTO checkpoints (stage_id, comment_id, choices, ignored)
VALUES (1, 2, '[{"variant": "v1", "digest": "0", "written_by_model": false}]', '{}');

INSERT INTO uploads (job_id, deflated_tar) VALUES (2, :upload);

INSERT INTO deliveries (guid, digest, event, payload, repository, issue, comment, author, created_at, due_at, lease_until, tries, version)
VALUES ('guid', 'digest', 'issue_comment', :payload, 'stand-in/Liger-Kernel', 103, 4, 'maintainer', 1, 1, 0, 0, 1);
