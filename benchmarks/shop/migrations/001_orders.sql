create table customers (id integer primary key, email text not null unique);
create table products (id integer primary key, name text not null, cents integer not null);

-- The largest table. It has no foreign keys, whose triggers would slow every side that has to seed it.
create table orders (
    id bigint primary key,
    customer integer not null,
    product integer not null,
    quantity integer not null,
    placed timestamptz not null default now(),
    note text not null
);
