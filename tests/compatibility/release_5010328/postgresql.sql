CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.attempts (
    id integer NOT NULL,
    stage_id integer NOT NULL,
    fence integer NOT NULL,
    token_digest text,
    started_at double precision NOT NULL,
    lease_until double precision NOT NULL,
    progress json,
    machine json,
    ending character varying(32),
    cause text,
    name text DEFAULT ''::text NOT NULL,
    ticket_digest text DEFAULT ''::text NOT NULL,
    checked_at double precision DEFAULT '0'::double precision NOT NULL,
    closed boolean DEFAULT true NOT NULL,
    excused boolean DEFAULT true NOT NULL,
    dispatch_id integer,
    claimed_at double precision,
    death text
);
CREATE SEQUENCE public.attempts_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.attempts_id_seq OWNED BY public.attempts.id;
CREATE TABLE public.checkpoints (
    id integer NOT NULL,
    stage_id integer NOT NULL,
    comment_id integer NOT NULL,
    choices json NOT NULL,
    etag text,
    ignored json NOT NULL,
    approved_by text
);
CREATE SEQUENCE public.checkpoints_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.checkpoints_id_seq OWNED BY public.checkpoints.id;
CREATE TABLE public.deliveries (
    id integer NOT NULL,
    guid text NOT NULL,
    digest text NOT NULL,
    event text NOT NULL,
    payload json NOT NULL,
    created_at double precision NOT NULL,
    due_at double precision,
    lease_until double precision NOT NULL,
    tries integer NOT NULL,
    version integer NOT NULL,
    holder text,
    repository text DEFAULT ''::text NOT NULL,
    issue integer DEFAULT 0 NOT NULL,
    comment bigint DEFAULT '0'::bigint NOT NULL,
    author text DEFAULT ''::text NOT NULL
);
CREATE SEQUENCE public.deliveries_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.deliveries_id_seq OWNED BY public.deliveries.id;
CREATE TABLE public.history_points (
    id integer NOT NULL,
    series_id integer NOT NULL,
    run_id integer NOT NULL,
    at double precision NOT NULL,
    forward_us double precision NOT NULL,
    backward_us double precision NOT NULL,
    full_us double precision NOT NULL,
    peak_bytes bigint NOT NULL,
    spread json,
    forward_limit_us double precision,
    backward_limit_us double precision,
    bound text
);
CREATE SEQUENCE public.history_points_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.history_points_id_seq OWNED BY public.history_points.id;
CREATE TABLE public.history_runs (
    id integer NOT NULL,
    job_id integer NOT NULL,
    stage text NOT NULL,
    commit text NOT NULL,
    toolchain text NOT NULL
);
CREATE SEQUENCE public.history_runs_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.history_runs_id_seq OWNED BY public.history_runs.id;
CREATE TABLE public.history_series (
    id integer NOT NULL,
    repository_id bigint NOT NULL,
    branch text NOT NULL,
    gpu text NOT NULL,
    kernel text NOT NULL,
    provider text NOT NULL,
    case_key text NOT NULL,
    model text NOT NULL,
    shape text NOT NULL
);
CREATE SEQUENCE public.history_series_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.history_series_id_seq OWNED BY public.history_series.id;
CREATE TABLE public.jobs (
    id integer NOT NULL,
    key text NOT NULL,
    repository_url text NOT NULL,
    author text NOT NULL,
    workflow text NOT NULL,
    request_json json NOT NULL,
    base_branch text NOT NULL,
    commit text NOT NULL,
    state character varying(32) NOT NULL,
    deadline double precision,
    fence integer NOT NULL,
    status_id integer NOT NULL,
    status_at double precision NOT NULL,
    pull_request_id integer,
    installation bigint NOT NULL,
    repository text NOT NULL,
    issue integer NOT NULL,
    created_at double precision NOT NULL,
    due_at double precision,
    lease_until double precision NOT NULL,
    tries integer NOT NULL,
    version integer NOT NULL,
    holder text,
    repository_id bigint DEFAULT '0'::bigint NOT NULL,
    comment bigint DEFAULT '0'::bigint NOT NULL,
    model_tokens bigint DEFAULT '0'::bigint NOT NULL,
    default_branch text DEFAULT ''::text NOT NULL,
    status_text text DEFAULT ''::text NOT NULL,
    entered_at double precision DEFAULT '0'::double precision NOT NULL,
    poll_at double precision DEFAULT '0'::double precision NOT NULL,
    policy_json json DEFAULT '{}'::json NOT NULL,
    origin character varying(32) DEFAULT 'DEFAULT_BRANCH'::character varying NOT NULL,
    family character varying(32) DEFAULT 'AUTO'::character varying NOT NULL,
    prune_at double precision,
    launched_at double precision,
    slot text,
    place integer,
    trigger character varying(32) DEFAULT 'COMMENT'::character varying NOT NULL
);
CREATE SEQUENCE public.jobs_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.jobs_id_seq OWNED BY public.jobs.id;
CREATE TABLE public.outbox (
    id integer NOT NULL,
    kind character varying(32) NOT NULL,
    marker text NOT NULL,
    payload json NOT NULL,
    maybe_sent boolean NOT NULL,
    github_id bigint,
    url text,
    failure text,
    installation bigint NOT NULL,
    repository text NOT NULL,
    issue integer NOT NULL,
    created_at double precision NOT NULL,
    due_at double precision,
    lease_until double precision NOT NULL,
    tries integer NOT NULL,
    version integer NOT NULL,
    holder text
);
CREATE SEQUENCE public.outbox_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.outbox_id_seq OWNED BY public.outbox.id;
CREATE TABLE public.pull_verdicts (
    id integer NOT NULL,
    installation bigint NOT NULL,
    issue integer NOT NULL,
    job_id integer,
    repository text NOT NULL,
    head text NOT NULL,
    name text NOT NULL,
    title text NOT NULL,
    conclusion text,
    body text,
    replaced_by text,
    check_run_id integer NOT NULL,
    comment_id integer
);
CREATE SEQUENCE public.pull_verdicts_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.pull_verdicts_id_seq OWNED BY public.pull_verdicts.id;
CREATE TABLE public.schedules (
    id integer NOT NULL,
    installation bigint NOT NULL,
    repository_id bigint NOT NULL,
    repository text NOT NULL,
    repository_url text NOT NULL,
    default_branch text NOT NULL,
    branch text NOT NULL,
    family character varying(32) NOT NULL,
    crons json NOT NULL,
    watch_json json NOT NULL,
    next_at double precision NOT NULL,
    created_at double precision NOT NULL,
    lease_until double precision NOT NULL,
    tries integer NOT NULL,
    version integer NOT NULL,
    due_at double precision,
    holder text
);
CREATE SEQUENCE public.schedules_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.schedules_id_seq OWNED BY public.schedules.id;
CREATE TABLE public.stages (
    id integer NOT NULL,
    job_id integer NOT NULL,
    "position" integer NOT NULL,
    name text NOT NULL,
    approved_variant text,
    approved_digest text,
    report text
);
CREATE SEQUENCE public.stages_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.stages_id_seq OWNED BY public.stages.id;
CREATE TABLE public.timers (
    id integer NOT NULL,
    name text NOT NULL,
    until double precision NOT NULL,
    holder text
);
CREATE SEQUENCE public.timers_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.timers_id_seq OWNED BY public.timers.id;
CREATE TABLE public.tracked_issues (
    id integer NOT NULL,
    schedule_id integer NOT NULL,
    key text NOT NULL,
    title text NOT NULL,
    body text NOT NULL,
    finding text NOT NULL,
    is_open boolean NOT NULL,
    opening_id integer NOT NULL
);
CREATE SEQUENCE public.tracked_issues_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tracked_issues_id_seq OWNED BY public.tracked_issues.id;
CREATE TABLE public.uploads (
    id integer NOT NULL,
    job_id integer NOT NULL,
    deflated_tar bytea NOT NULL
);
CREATE SEQUENCE public.uploads_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.uploads_id_seq OWNED BY public.uploads.id;
CREATE TABLE public.visibilities (
    id integer NOT NULL,
    repository_id bigint NOT NULL,
    private boolean,
    asked_at double precision NOT NULL,
    answered_at double precision NOT NULL,
    public_at double precision NOT NULL
);
CREATE SEQUENCE public.visibilities_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.visibilities_id_seq OWNED BY public.visibilities.id;
ALTER TABLE ONLY public.attempts ALTER COLUMN id SET DEFAULT nextval('public.attempts_id_seq'::regclass);
ALTER TABLE ONLY public.checkpoints ALTER COLUMN id SET DEFAULT nextval('public.checkpoints_id_seq'::regclass);
ALTER TABLE ONLY public.deliveries ALTER COLUMN id SET DEFAULT nextval('public.deliveries_id_seq'::regclass);
ALTER TABLE ONLY public.history_points ALTER COLUMN id SET DEFAULT nextval('public.history_points_id_seq'::regclass);
ALTER TABLE ONLY public.history_runs ALTER COLUMN id SET DEFAULT nextval('public.history_runs_id_seq'::regclass);
ALTER TABLE ONLY public.history_series ALTER COLUMN id SET DEFAULT nextval('public.history_series_id_seq'::regclass);
ALTER TABLE ONLY public.jobs ALTER COLUMN id SET DEFAULT nextval('public.jobs_id_seq'::regclass);
ALTER TABLE ONLY public.outbox ALTER COLUMN id SET DEFAULT nextval('public.outbox_id_seq'::regclass);
ALTER TABLE ONLY public.pull_verdicts ALTER COLUMN id SET DEFAULT nextval('public.pull_verdicts_id_seq'::regclass);
ALTER TABLE ONLY public.schedules ALTER COLUMN id SET DEFAULT nextval('public.schedules_id_seq'::regclass);
ALTER TABLE ONLY public.stages ALTER COLUMN id SET DEFAULT nextval('public.stages_id_seq'::regclass);
ALTER TABLE ONLY public.timers ALTER COLUMN id SET DEFAULT nextval('public.timers_id_seq'::regclass);
ALTER TABLE ONLY public.tracked_issues ALTER COLUMN id SET DEFAULT nextval('public.tracked_issues_id_seq'::regclass);
ALTER TABLE ONLY public.uploads ALTER COLUMN id SET DEFAULT nextval('public.uploads_id_seq'::regclass);
ALTER TABLE ONLY public.visibilities ALTER COLUMN id SET DEFAULT nextval('public.visibilities_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0004');
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT pk_attempts PRIMARY KEY (id);
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT pk_checkpoints PRIMARY KEY (id);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT pk_deliveries PRIMARY KEY (id);
ALTER TABLE ONLY public.history_points
    ADD CONSTRAINT pk_history_points PRIMARY KEY (id);
ALTER TABLE ONLY public.history_runs
    ADD CONSTRAINT pk_history_runs PRIMARY KEY (id);
ALTER TABLE ONLY public.history_series
    ADD CONSTRAINT pk_history_series PRIMARY KEY (id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT pk_jobs PRIMARY KEY (id);
ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT pk_outbox PRIMARY KEY (id);
ALTER TABLE ONLY public.pull_verdicts
    ADD CONSTRAINT pk_pull_verdicts PRIMARY KEY (id);
ALTER TABLE ONLY public.schedules
    ADD CONSTRAINT pk_schedules PRIMARY KEY (id);
ALTER TABLE ONLY public.stages
    ADD CONSTRAINT pk_stages PRIMARY KEY (id);
ALTER TABLE ONLY public.timers
    ADD CONSTRAINT pk_timers PRIMARY KEY (id);
ALTER TABLE ONLY public.tracked_issues
    ADD CONSTRAINT pk_tracked_issues PRIMARY KEY (id);
ALTER TABLE ONLY public.uploads
    ADD CONSTRAINT pk_uploads PRIMARY KEY (id);
ALTER TABLE ONLY public.visibilities
    ADD CONSTRAINT pk_visibilities PRIMARY KEY (id);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT uq_attempts_name UNIQUE (name);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT uq_attempts_ticket_digest UNIQUE (ticket_digest);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT uq_attempts_token_digest UNIQUE (token_digest);
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT uq_checkpoints_stage_id UNIQUE (stage_id);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT uq_deliveries_digest UNIQUE (digest);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT uq_deliveries_guid UNIQUE (guid);
ALTER TABLE ONLY public.history_runs
    ADD CONSTRAINT uq_history_runs_job_id UNIQUE (job_id, stage);
ALTER TABLE ONLY public.history_series
    ADD CONSTRAINT uq_history_series_repository_id UNIQUE (repository_id, branch, gpu, kernel, provider, case_key, model);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT uq_jobs_key UNIQUE (key);
ALTER TABLE ONLY public.pull_verdicts
    ADD CONSTRAINT uq_pull_verdicts_job_id UNIQUE (job_id);
ALTER TABLE ONLY public.schedules
    ADD CONSTRAINT uq_schedules_repository_id UNIQUE (repository_id, branch, family);
ALTER TABLE ONLY public.stages
    ADD CONSTRAINT uq_stages_job_id UNIQUE (job_id, "position");
ALTER TABLE ONLY public.timers
    ADD CONSTRAINT uq_timers_name UNIQUE (name);
ALTER TABLE ONLY public.tracked_issues
    ADD CONSTRAINT uq_tracked_issues_schedule_id UNIQUE (schedule_id, key);
ALTER TABLE ONLY public.uploads
    ADD CONSTRAINT uq_uploads_job_id UNIQUE (job_id);
ALTER TABLE ONLY public.visibilities
    ADD CONSTRAINT uq_visibilities_repository_id UNIQUE (repository_id);
CREATE INDEX ix_attempts_stage_id ON public.attempts USING btree (stage_id);
CREATE INDEX ix_deliveries_author ON public.deliveries USING btree (author, created_at);
CREATE INDEX ix_deliveries_due_at ON public.deliveries USING btree (due_at);
CREATE INDEX ix_deliveries_thread ON public.deliveries USING btree (repository, issue, due_at);
CREATE INDEX ix_history_points_profiled ON public.history_points USING btree (series_id, at, id) WHERE (forward_limit_us IS NOT NULL);
CREATE INDEX ix_history_points_series ON public.history_points USING btree (series_id, at, id);
CREATE INDEX ix_jobs_author ON public.jobs USING btree (author, launched_at);
CREATE INDEX ix_jobs_due_at ON public.jobs USING btree (due_at);
CREATE INDEX ix_jobs_prune_at ON public.jobs USING btree (prune_at);
CREATE UNIQUE INDEX ix_jobs_slot ON public.jobs USING btree (slot);
CREATE INDEX ix_jobs_state ON public.jobs USING btree (state);
CREATE INDEX ix_jobs_thread ON public.jobs USING btree (repository, issue);
CREATE UNIQUE INDEX ix_jobs_unended ON public.jobs USING btree (repository, issue) WHERE (due_at IS NOT NULL);
CREATE INDEX ix_outbox_due_at ON public.outbox USING btree (due_at);
CREATE INDEX ix_outbox_thread ON public.outbox USING btree (repository, issue, due_at);
CREATE INDEX ix_pull_verdicts_thread ON public.pull_verdicts USING btree (repository, issue);
CREATE INDEX ix_schedules_due_at ON public.schedules USING btree (due_at);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT fk_attempts_dispatch_id FOREIGN KEY (dispatch_id) REFERENCES public.outbox(id);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT fk_attempts_stage_id FOREIGN KEY (stage_id) REFERENCES public.stages(id);
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT fk_checkpoints_comment_id FOREIGN KEY (comment_id) REFERENCES public.outbox(id);
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT fk_checkpoints_stage_id FOREIGN KEY (stage_id) REFERENCES public.stages(id);
ALTER TABLE ONLY public.history_points
    ADD CONSTRAINT fk_history_points_run_id FOREIGN KEY (run_id) REFERENCES public.history_runs(id);
ALTER TABLE ONLY public.history_points
    ADD CONSTRAINT fk_history_points_series_id FOREIGN KEY (series_id) REFERENCES public.history_series(id);
ALTER TABLE ONLY public.history_runs
    ADD CONSTRAINT fk_history_runs_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_pull_request_id FOREIGN KEY (pull_request_id) REFERENCES public.outbox(id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_status_id FOREIGN KEY (status_id) REFERENCES public.outbox(id);
ALTER TABLE ONLY public.pull_verdicts
    ADD CONSTRAINT fk_pull_verdicts_check_run_id FOREIGN KEY (check_run_id) REFERENCES public.outbox(id);
ALTER TABLE ONLY public.pull_verdicts
    ADD CONSTRAINT fk_pull_verdicts_comment_id FOREIGN KEY (comment_id) REFERENCES public.outbox(id);
ALTER TABLE ONLY public.pull_verdicts
    ADD CONSTRAINT fk_pull_verdicts_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.stages
    ADD CONSTRAINT fk_stages_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.tracked_issues
    ADD CONSTRAINT fk_tracked_issues_opening_id FOREIGN KEY (opening_id) REFERENCES public.outbox(id);
ALTER TABLE ONLY public.tracked_issues
    ADD CONSTRAINT fk_tracked_issues_schedule_id FOREIGN KEY (schedule_id) REFERENCES public.schedules(id);
ALTER TABLE ONLY public.uploads
    ADD CONSTRAINT fk_uploads_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
