version: 1

app:
  image: python:3.13-slim
  command: FLASK_APP=app python -m flask run --host 0.0.0.0 --port 5000
  port: 5000

install:  # cached until its inputs change; it sees no other file
  run: pip install -r requirements.txt
  inputs: [requirements.txt]

migrate:
  run: python -m alembic upgrade head

verify:
  - {name: home, http: /}
