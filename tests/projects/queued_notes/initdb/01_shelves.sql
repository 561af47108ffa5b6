create table shelves as select 'from the init script' as name;
