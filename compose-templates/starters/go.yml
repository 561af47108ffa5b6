version: 1

app:
  image: golang:1.24
  command: go run -buildvcs=false .
  port: 8080
  startTimeout: 3m  # the first start compiles everything

install:  # cached until its inputs change; it sees no other file
  run: go mod download && go install -tags postgres github.com/golang-migrate/migrate/v4/cmd/migrate@v4.18.3
  inputs: [go.mod, go.sum]

migrate:
  run: migrate -path migrations -database "$DATABASE_URL" up

verify:
  - {name: home, http: /}
