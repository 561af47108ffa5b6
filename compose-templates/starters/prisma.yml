version: 1

app:
  image: node:20
  command: npm run dev  # must listen on 0.0.0.0, at $PORT
  port: 3000

install:  # cached until its inputs change; it sees no other file
  run: npm ci && npx prisma generate
  inputs: [package.json, package-lock.json, prisma/schema.prisma]
  outputs: [node_modules]  # the environment's own; yours is left alone

migrate:
  run: npx prisma migrate deploy
  status: npx prisma migrate status

# Ready means that these pass. Add the login and the first real task, for example:
#   - {name: login, http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}, expect: {text: Sign out}}
verify:
  - {name: home, http: /}
