version: 1

app:
  image: ruby:3.3
  command: bundle exec rails server --binding 0.0.0.0 --port 3000 --pid /tmp/server.pid
  port: 3000

install:  # cached until its inputs change; it sees no other file
  run: bundle install
  inputs: [Gemfile, Gemfile.lock]

migrate:
  run: bundle exec rails db:migrate
  status: bundle exec rails db:abort_if_pending_migrations
  snapshot: true  # it rewrites db/schema.rb, which no environment needs

seed:
  run: bundle exec rails db:seed

verify:
  - {name: home, http: /}
