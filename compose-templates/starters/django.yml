version: 1

app:
  image: python:3.13-slim
  command: python manage.py runserver 0.0.0.0:8000
  port: 8000
  reload: true  # the server picks up edits by itself

install:  # cached until its inputs change; it sees no other file
  run: pip install -r requirements.txt
  inputs: [requirements.txt]

migrate:
  run: python manage.py migrate --noinput
  status: python manage.py migrate --check

seed:  # an account to log in with
  run: >-
    DJANGO_SUPERUSER_USERNAME=reviewer@example.com DJANGO_SUPERUSER_EMAIL=reviewer@example.com
    DJANGO_SUPERUSER_PASSWORD=Fixture-login-1 python manage.py createsuperuser --noinput

verify:
  - {name: home, http: /}
