create table release_requests (
    id integer generated always as identity primary key,
    service text not null,
    version text not null,
    team text not null,
    summary text not null,
    risk text not null check (risk in ('low', 'medium', 'high')),
    status text not null default 'pending' check (status in ('pending', 'approved', 'rejected')),
    created_at timestamptz not null default now(),
    unique (service, version)
);
