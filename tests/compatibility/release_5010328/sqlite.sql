CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE "attempts" (
	id INTEGER NOT NULL, 
	stage_id INTEGER NOT NULL, 
	fence INTEGER NOT NULL, 
	token_digest TEXT, 
	started_at DOUBLE NOT NULL, 
	lease_until DOUBLE NOT NULL, 
	progress JSON, 
	machine JSON, 
	ending VARCHAR(32), 
	cause TEXT, 
	name TEXT DEFAULT ('') NOT NULL, 
	ticket_digest TEXT DEFAULT ('') NOT NULL, 
	checked_at DOUBLE DEFAULT '0' NOT NULL, 
	closed BOOLEAN DEFAULT 1 NOT NULL, 
	excused BOOLEAN DEFAULT 1 NOT NULL, 
	dispatch_id INTEGER, 
	claimed_at DOUBLE, 
	death TEXT, 
	CONSTRAINT pk_attempts PRIMARY KEY (id), 
	CONSTRAINT uq_attempts_token_digest UNIQUE (token_digest), 
	CONSTRAINT fk_attempts_stage_id FOREIGN KEY(stage_id) REFERENCES stages (id), 
	CONSTRAINT fk_attempts_dispatch_id FOREIGN KEY(dispatch_id) REFERENCES outbox (id), 
	CONSTRAINT uq_attempts_name UNIQUE (name), 
	CONSTRAINT uq_attempts_ticket_digest UNIQUE (ticket_digest)
);
CREATE TABLE checkpoints (
	id INTEGER NOT NULL, 
	stage_id INTEGER NOT NULL, 
	comment_id INTEGER NOT NULL, 
	choices JSON NOT NULL, 
	etag TEXT, 
	ignored JSON NOT NULL, 
	approved_by TEXT, 
	CONSTRAINT pk_checkpoints PRIMARY KEY (id), 
	CONSTRAINT fk_checkpoints_comment_id FOREIGN KEY(comment_id) REFERENCES outbox (id), 
	CONSTRAINT fk_checkpoints_stage_id FOREIGN KEY(stage_id) REFERENCES stages (id), 
	CONSTRAINT uq_checkpoints_stage_id UNIQUE (stage_id)
);
CREATE TABLE deliveries (
	id INTEGER NOT NULL, 
	guid TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	event TEXT NOT NULL, 
	payload JSON NOT NULL, 
	created_at DOUBLE NOT NULL, 
	due_at DOUBLE, 
	lease_until DOUBLE NOT NULL, 
	tries INTEGER NOT NULL, 
	version INTEGER NOT NULL, holder TEXT, repository TEXT DEFAULT '' NOT NULL, issue INTEGER DEFAULT '0' NOT NULL, comment BIGINT DEFAULT '0' NOT NULL, author TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_deliveries PRIMARY KEY (id), 
	CONSTRAINT uq_deliveries_digest UNIQUE (digest), 
	CONSTRAINT uq_deliveries_guid UNIQUE (guid)
);
CREATE TABLE history_points (
	id INTEGER NOT NULL, 
	series_id INTEGER NOT NULL, 
	run_id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	forward_us DOUBLE NOT NULL, 
	backward_us DOUBLE NOT NULL, 
	full_us DOUBLE NOT NULL, 
	peak_bytes BIGINT NOT NULL, 
	spread JSON, 
	forward_limit_us DOUBLE, 
	backward_limit_us DOUBLE, 
	bound TEXT, 
	CONSTRAINT pk_history_points PRIMARY KEY (id), 
	CONSTRAINT fk_history_points_series_id FOREIGN KEY(series_id) REFERENCES history_series (id), 
	CONSTRAINT fk_history_points_run_id FOREIGN KEY(run_id) REFERENCES history_runs (id)
);
CREATE TABLE history_runs (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	stage TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	toolchain TEXT NOT NULL, 
	CONSTRAINT pk_history_runs PRIMARY KEY (id), 
	CONSTRAINT uq_history_runs_job_id UNIQUE (job_id, stage), 
	CONSTRAINT fk_history_runs_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE TABLE history_series (
	id INTEGER NOT NULL, 
	repository_id BIGINT NOT NULL, 
	branch TEXT NOT NULL, 
	gpu TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	case_key TEXT NOT NULL, 
	model TEXT NOT NULL, 
	shape TEXT NOT NULL, 
	CONSTRAINT pk_history_series PRIMARY KEY (id), 
	CONSTRAINT uq_history_series_repository_id UNIQUE (repository_id, branch, gpu, kernel, provider, case_key, model)
);
CREATE TABLE jobs (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	repository_url TEXT NOT NULL, 
	author TEXT NOT NULL, 
	workflow TEXT NOT NULL, 
	request_json JSON NOT NULL, 
	base_branch TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	state VARCHAR(32) NOT NULL, 
	deadline DOUBLE, 
	fence INTEGER NOT NULL, 
	status_id INTEGER NOT NULL, 
	status_at DOUBLE NOT NULL, 
	pull_request_id INTEGER, 
	installation BIGINT NOT NULL, 
	repository TEXT NOT NULL, 
	issue INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	due_at DOUBLE, 
	lease_until DOUBLE NOT NULL, 
	tries INTEGER NOT NULL, 
	version INTEGER NOT NULL, holder TEXT, repository_id BIGINT DEFAULT '0' NOT NULL, comment BIGINT DEFAULT '0' NOT NULL, model_tokens BIGINT DEFAULT '0' NOT NULL, default_branch TEXT DEFAULT '' NOT NULL, status_text TEXT DEFAULT '' NOT NULL, entered_at DOUBLE DEFAULT '0' NOT NULL, poll_at DOUBLE DEFAULT '0' NOT NULL, policy_json JSON DEFAULT '{}' NOT NULL, origin VARCHAR(32) DEFAULT 'DEFAULT_BRANCH' NOT NULL, family VARCHAR(32) DEFAULT 'AUTO' NOT NULL, prune_at DOUBLE, launched_at DOUBLE, slot TEXT, place INTEGER, "trigger" VARCHAR(32) DEFAULT 'COMMENT' NOT NULL, 
	CONSTRAINT pk_jobs PRIMARY KEY (id), 
	CONSTRAINT fk_jobs_pull_request_id FOREIGN KEY(pull_request_id) REFERENCES outbox (id), 
	CONSTRAINT fk_jobs_status_id FOREIGN KEY(status_id) REFERENCES outbox (id), 
	CONSTRAINT uq_jobs_key UNIQUE ("key")
);
CREATE TABLE outbox (
	id INTEGER NOT NULL, 
	kind VARCHAR(32) NOT NULL, 
	marker TEXT NOT NULL, 
	payload JSON NOT NULL, 
	maybe_sent BOOLEAN NOT NULL, 
	github_id BIGINT, 
	url TEXT, 
	failure TEXT, 
	installation BIGINT NOT NULL, 
	repository TEXT NOT NULL, 
	issue INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	due_at DOUBLE, 
	lease_until DOUBLE NOT NULL, 
	tries INTEGER NOT NULL, 
	version INTEGER NOT NULL, holder TEXT, 
	CONSTRAINT pk_outbox PRIMARY KEY (id)
);
CREATE TABLE pull_verdicts (
	id INTEGER NOT NULL, 
	installation BIGINT NOT NULL, 
	issue INTEGER NOT NULL, 
	job_id INTEGER, 
	repository TEXT NOT NULL, 
	head TEXT NOT NULL, 
	name TEXT NOT NULL, 
	title TEXT NOT NULL, 
	conclusion TEXT, 
	body TEXT, 
	replaced_by TEXT, 
	check_run_id INTEGER NOT NULL, 
	comment_id INTEGER, 
	CONSTRAINT pk_pull_verdicts PRIMARY KEY (id), 
	CONSTRAINT uq_pull_verdicts_job_id UNIQUE (job_id), 
	CONSTRAINT fk_pull_verdicts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id), 
	CONSTRAINT fk_pull_verdicts_check_run_id FOREIGN KEY(check_run_id) REFERENCES outbox (id), 
	CONSTRAINT fk_pull_verdicts_comment_id FOREIGN KEY(comment_id) REFERENCES outbox (id)
);
CREATE TABLE schedules (
	id INTEGER NOT NULL, 
	installation BIGINT NOT NULL, 
	repository_id BIGINT NOT NULL, 
	repository TEXT NOT NULL, 
	repository_url TEXT NOT NULL, 
	default_branch TEXT NOT NULL, 
	branch TEXT NOT NULL, 
	family VARCHAR(32) NOT NULL, 
	crons JSON NOT NULL, 
	watch_json JSON NOT NULL, 
	next_at DOUBLE NOT NULL, 
	created_at DOUBLE NOT NULL, 
	lease_until DOUBLE NOT NULL, 
	tries INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	due_at DOUBLE, 
	holder TEXT, 
	CONSTRAINT pk_schedules PRIMARY KEY (id), 
	CONSTRAINT uq_schedules_repository_id UNIQUE (repository_id, branch, family)
);
CREATE TABLE stages (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	approved_variant TEXT, 
	approved_digest TEXT, 
	report TEXT, 
	CONSTRAINT pk_stages PRIMARY KEY (id), 
	CONSTRAINT fk_stages_job_id FOREIGN KEY(job_id) REFERENCES jobs (id), 
	CONSTRAINT uq_stages_job_id UNIQUE (job_id, position)
);
CREATE TABLE timers (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	until DOUBLE NOT NULL, 
	holder TEXT, 
	CONSTRAINT pk_timers PRIMARY KEY (id), 
	CONSTRAINT uq_timers_name UNIQUE (name)
);
CREATE TABLE tracked_issues (
	id INTEGER NOT NULL, 
	schedule_id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	title TEXT NOT NULL, 
	body TEXT NOT NULL, 
	finding TEXT NOT NULL, 
	is_open BOOLEAN NOT NULL, 
	opening_id INTEGER NOT NULL, 
	CONSTRAINT pk_tracked_issues PRIMARY KEY (id), 
	CONSTRAINT uq_tracked_issues_schedule_id UNIQUE (schedule_id, "key"), 
	CONSTRAINT fk_tracked_issues_schedule_id FOREIGN KEY(schedule_id) REFERENCES schedules (id), 
	CONSTRAINT fk_tracked_issues_opening_id FOREIGN KEY(opening_id) REFERENCES outbox (id)
);
CREATE TABLE uploads (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	deflated_tar BLOB NOT NULL, 
	CONSTRAINT pk_uploads PRIMARY KEY (id), 
	CONSTRAINT uq_uploads_job_id UNIQUE (job_id), 
	CONSTRAINT fk_uploads_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE TABLE visibilities (
	id INTEGER NOT NULL, 
	repository_id BIGINT NOT NULL, 
	private BOOLEAN, 
	asked_at DOUBLE NOT NULL, 
	answered_at DOUBLE NOT NULL, 
	public_at DOUBLE NOT NULL, 
	CONSTRAINT pk_visibilities PRIMARY KEY (id), 
	CONSTRAINT uq_visibilities_repository_id UNIQUE (repository_id)
);
CREATE INDEX ix_deliveries_due_at ON deliveries (due_at);
CREATE INDEX ix_outbox_due_at ON outbox (due_at);
CREATE INDEX ix_jobs_due_at ON jobs (due_at);
CREATE INDEX ix_jobs_state ON jobs (state);
CREATE INDEX ix_jobs_thread ON jobs (repository, issue);
CREATE INDEX ix_deliveries_thread ON deliveries (repository, issue, due_at);
CREATE INDEX ix_deliveries_author ON deliveries (author, created_at);
CREATE INDEX ix_outbox_thread ON outbox (repository, issue, due_at);
CREATE UNIQUE INDEX ix_jobs_unended ON jobs (repository, issue) WHERE due_at IS NOT NULL;
CREATE INDEX ix_jobs_author ON jobs (author, launched_at);
CREATE INDEX ix_jobs_prune_at ON jobs (prune_at);
CREATE UNIQUE INDEX ix_jobs_slot ON jobs (slot);
CREATE INDEX ix_attempts_stage_id ON attempts (stage_id);
CREATE INDEX ix_history_points_series ON history_points (series_id, at, id);
CREATE INDEX ix_history_points_profiled ON history_points (series_id, at, id) WHERE forward_limit_us IS NOT NULL;
CREATE INDEX ix_pull_verdicts_thread ON pull_verdicts (repository, issue);
CREATE INDEX ix_schedules_due_at ON schedules (due_at);
