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

verify:
  - {name: home, http: /}
