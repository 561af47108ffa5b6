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

verify:
  - {name: home, http: /}
