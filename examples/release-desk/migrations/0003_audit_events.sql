create table audit_events (
    id integer generated always as identity primary key,
    request_id integer not null references release_requests,
    reviewer_id integer not null references reviewers,
    from_status text not null,
    to_status text not null,
    note text not null default '',
    created_at timestamptz not null default now()
);

create index on audit_events (request_id);
