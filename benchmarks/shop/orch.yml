version: 1
name: shop
app:
  image: python:3.13-slim
  command: python web.py
  port: 8000
database:
  image: postgres:17
install:
  run: pip install --require-hashes -r requirements.lock
  wheels: requirements.lock
  inputs: [requirements.lock]
migrate:
  run: python manage.py migrate
seed:
  run: python manage.py seed 200
verify:
  - name: answer
    http: /customers
    expect: {text: customer-2@example.test}
