version: 1

app:
  image: node:20
  command: npm run dev  # must listen on 0.0.0.0, at $PORT
  port: 3000

install:  # cached until its inputs change; it sees no other file
  run: npm ci
  inputs: [package.json, package-lock.json]
  outputs: [node_modules]  # the environment's own; yours is left alone

migrate:
  run: npx drizzle-kit migrate

# Ready means that these pass. Add the login and the first real task, for example:
#   - {name: login, http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}, expect: {text: Sign out}}
verify:
  - {name: home, http: /}
