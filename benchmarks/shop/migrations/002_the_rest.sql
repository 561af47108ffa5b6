do $$
declare
    name text;
begin
    foreach name in array array[
        'addresses', 'baskets', 'bookmarks', 'complaints', 'consents', 'coupons', 'credits', 'deliveries', 'devices',
        'gifts', 'invitations', 'invoices', 'messages', 'notices', 'payments', 'preferences', 'questions', 'quotes',
        'ratings', 'referrals', 'refunds', 'returns', 'reviews', 'searches', 'sessions', 'subscriptions', 'tickets'
    ] loop
        execute format(
            'create table %I (id bigint generated always as identity primary key,
                customer integer not null references customers, body text, created timestamptz default now())',
            name);
        execute format('create index on %I (customer)', name);
    end loop;
end $$;
