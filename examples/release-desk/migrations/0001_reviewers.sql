create table reviewers (
    id integer generated always as identity primary key,
    email text not null unique check (email = lower(email)),
    name text not null,
    password_hash text not null
);

create table sessions (
    token_hash text primary key,
    reviewer_id integer not null references reviewers on delete cascade,
    expires_at timestamptz not null default now() + interval '12 hours'
);
